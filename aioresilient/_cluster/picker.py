"""A node's half of a cluster's plan: which chunk to ask of which neighbour.

A node has `CHANNELS` channels, each to one neighbour and with one request at a time, so a slow
neighbour is simply asked less often. Invariants:

- A neighbour is asked only for what it has said it holds, and this node lacks.
- A chunk is asked of a second neighbour only when the first is overdue, and never of a third.
- A request fills its channel until it ends, needed or not: that bounds the bytes in flight.
"""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from aioresilient._cluster.chunks import CHANNELS, bits, lowest

POLL_INTERVAL = 0.05
"""The least time, in seconds, between two questions to a neighbour about what it holds."""
_WINDOW = 64  # Staying near the lowest missing chunk lets files be hashed as they arrive.
_OVERDUE = 3.0  # Times the usual length of a request.
_FIRST_GUESS = 1.0


@dataclass(slots=True)
class _PeerChannel:
    peer: str
    chunk: int | None = None
    since: float = 0.0


class ChunkPicker:
    def __init__(self, node: str, chunks: int, held: int) -> None:
        self.held = held
        self.wanted = -1
        """The chunks that it could take now."""
        self._random = random.Random(node)
        self._stripe = bits(range(0, chunks, CHANNELS))
        self._channels: list[_PeerChannel] = []
        self._offers: dict[str, int] = {}
        self._durations: deque[float] = deque([_FIRST_GUESS], maxlen=2 * CHANNELS)

    def meet(self, neighbours: Sequence[str]) -> list[int]:
        """Take a neighbour for each channel. Returns those whose requests are to be dropped."""
        before = dict(enumerate(self._channels))
        self._channels = [
            before.pop(number)
            if number in before and before[number].peer == peer
            else _PeerChannel(peer)
            for number, peer in enumerate(neighbours)
        ]
        self._offers = {peer: self._offers.get(peer, 0) for peer in neighbours}
        return [number for number, channel in before.items() if channel.chunk is not None]

    def learn(self, peer: str, held: int) -> None:
        if peer in self._offers:  # Or it has been replaced while it was being asked.
            self._offers[peer] = held

    def answered(self, channel: int, now: float) -> None:
        self._channels[channel].chunk = None
        self._durations.append(now - self._channels[channel].since)

    def failed(self, channel: int) -> None:
        """Its neighbour is not asked again until it has said once more what it holds."""
        self._channels[channel].chunk = None
        self._offers[self._channels[channel].peer] = 0

    def requests(self, now: float) -> list[tuple[int, str, int]]:
        """New requests, as (channel, neighbour, chunk)."""
        lacking = self.wanted & ~self.held
        idle = [
            (number, channel, useful)
            for number, channel in enumerate(self._channels)
            if channel.chunk is None and (useful := self._offers[channel.peer] & lacking)
        ]
        if not idle:
            return []
        long_ago, scarce = now - _OVERDUE * median(self._durations), self._scarce()
        made = []
        for number, channel, useful in idle:
            taken, overdue = self._in_flight(channel.peer, long_ago)
            fresh = useful & ~taken
            # Each neighbour of a node favours another stripe, so that a node which alone holds a
            # file sends each chunk once.
            rare = fresh & scarce
            if choice := useful & overdue or rare & (self._stripe << number) or rare or fresh:
                channel.chunk, channel.since = self._pick(choice), now
                made.append((number, channel.peer, channel.chunk))
        return made

    def _in_flight(self, peer: str, long_ago: float) -> tuple[int, int]:
        """The chunks that have been asked for, and those that `peer` could take over."""
        once = twice = late = 0
        for channel in self._channels:
            if channel.chunk is not None:
                bit = 1 << channel.chunk
                twice |= once & bit
                once |= bit
                if channel.since < long_ago and channel.peer != peer:
                    late |= bit
        return once, late & ~twice

    def _scarce(self) -> int:
        """What one neighbour alone holds. Taking that first gives this node something to offer."""
        once = twice = 0
        for offer in self._offers.values():
            twice |= once & offer
            once |= offer
        return once & ~twice

    def _pick(self, chunks: int) -> int:
        """A random one of the lowest, so that neighbours do not all ask for the same."""
        first = lowest(chunks)
        window = (chunks >> first) & ((1 << _WINDOW) - 1)
        skip = self._random.randrange(window.bit_length())
        return first + skip + lowest(window >> skip)
