"""What is known of one host, and the streams that are open to it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from time import monotonic, thread_time
from typing import Protocol

from aioresilient._engine.ranges.scheduler import HostSpeed
from aioresilient._requests.adaptive_limit import AdaptiveLimit, Meter

_OLD_ENOUGH = 0.2
"""Seconds after which a stream's rate says something."""
_TRICKLE = 1 / 8
_TELLING_BYTES = 256 * 1024
_FIRST_RANGE = 2 << 20
_SHORTEST_RANGE = 1 << 20
_LONGEST_RANGE = 32 << 20


class Owner(Protocol):
    """The transfer that a stream belongs to."""

    streams: int


@dataclass(slots=True, eq=False)
class Slot:
    """One request, from when it is given a slot."""

    host: "Host"
    owner: Owner
    opened_at: float = field(default_factory=monotonic)
    alarm: asyncio.Timeout | None = None
    """Sounded by the pool, to interrupt the wait for the network."""
    silence: float = 0.0
    listening_since: float | None = None
    """None while it waits for the disk or the rate limit, for which the host is not to blame."""
    answered_at: float | None = None
    received: int = 0
    replaceable: bool = False
    """Another request could go on from where it is."""
    dismissed: bool = False
    """It is to end early, through no failure."""

    def ask(self, silence: float) -> None:
        self.silence, self.listening_since = silence, monotonic()

    def note_answer(self, silence: float) -> None:
        assert self.listening_since is not None
        self.answered_at = monotonic()
        self.host.note_answer(self.answered_at - self.listening_since)
        self.silence, self.listening_since = silence, None

    def rate(self, now: float) -> float | None:
        if self.answered_at is None or now - self.answered_at < _OLD_ENOUGH:
            return None
        return self.received / (now - self.answered_at)

    def interrupt(self) -> None:
        if self.alarm is not None and not self.alarm.expired():
            self.alarm.reschedule(0)


@dataclass(slots=True, eq=False)
class Waiter:
    turn: asyncio.Future[Slot | None]
    owner: Owner
    since: float
    has_choice: bool
    """It could go to another host, and so is sent away when this one pauses."""


class Host:
    def __init__(self, name: str, ceiling: int) -> None:
        self.name = name
        self.growth = AdaptiveLimit(ceiling)
        self.streams: set[Slot] = set()
        self.queue: deque[Waiter] = deque()
        self.answered = name == "local"
        self.moved = 0
        self.latency = 0.0
        self.rate: float | None = None
        """What a healthy stream brings in a second."""
        self.paused_until = 0.0
        self.shunned_until = 0.0
        """Until then, files that have another place go there."""
        self.last_turnover = 0.0
        self._shun_for = 0.0
        self._held_back = False
        self._wait_share = 0.0
        """How much of a successful request is spent waiting for the reply to begin."""
        self._latencies: deque[float] = deque(maxlen=256)
        self._rates: deque[float] = deque(maxlen=16)

    @property
    def pace(self) -> HostSpeed | None:
        """None while there is no telling a slow stream from one that we hold back ourselves."""
        return HostSpeed(self.rate, self.latency) if self.rate and not self._held_back else None

    def note_answer(self, latency: float) -> None:
        self.latency += (latency - self.latency) / 8 if self.latency else latency
        self._latencies.append(latency)
        self.answered = True

    def range_length(self, unread: int) -> int:
        """For a file with so many bytes left.

        The hash can pass only the end of the lowest range, so ranges are a small share of what is
        left. Within that, they are long enough to dwarf the wait for a reply.
        """
        if not self.rate:
            return _FIRST_RANGE
        latency, each = min(self._latencies), unread / self.growth.limit
        shortest, longest = self.rate * 4 * latency, self.rate * max(0.25, 16 * latency)
        length = min(max(shortest, each / 4), longest, each, _LONGEST_RANGE)
        return int(max(length, _SHORTEST_RANGE))

    def adapt(self, now: float) -> None:
        """Move the limit on connections."""
        growth = self.growth
        wanted = 0.9 * growth.limit <= len(self.streams) <= growth.limit
        # A latency that has risen means that requests queue somewhere, and more would only add.
        if wanted and self._wait_share > 0.7 and self.latency < 1.5 * min(self._latencies):
            growth.leap(now, latency=self.latency)
        else:
            meter = Meter(now, self.moved, thread_time())
            growth.observe(meter, latency=self.latency, wanted=wanted)

    def note_success(self) -> None:
        self._shun_for = self.shunned_until = 0.0

    def note_failure(self) -> None:
        now = monotonic()
        if now >= self.shunned_until:
            self._shun_for = min(30.0, 2 * self._shun_for or 0.5)
            self.shunned_until = now + self._shun_for

    def note_end(self, stream: Slot, now: float) -> None:
        self.last_turnover = now
        self._held_back &= bool(self.streams)  # No inspection of an idle host would clear it.
        if stream.answered_at and stream.received:
            share = (stream.answered_at - stream.opened_at) / max(now - stream.opened_at, 1e-6)
            self._wait_share += (share - self._wait_share) / 8
        if stream.answered_at and (stream.received >= _TELLING_BYTES or stream.dismissed):
            self._rates.append(stream.received / max(now - stream.answered_at, 0.001))
            self.rate = self.rate or self._rates[-1]

    def inspect(self, now: float) -> None:
        """Interrupt streams that are silent, or far slower than the rest."""
        rates = {stream: rate for stream in self.streams if (rate := stream.rate(now)) is not None}
        sample = sorted([*self._rates, *rates.values()])
        if sample:
            self.rate = sample[len(sample) * 2 // 3]
        resting = sum(stream.listening_since is None for stream in self.streams)
        self._held_back = 2 * resting > len(self.streams)
        trickle = _TRICKLE * (self.rate or 0) if len(sample) >= 4 and not self._held_back else 0
        for stream in self.streams:
            if stream.listening_since is None:
                continue
            if now - stream.listening_since > stream.silence:
                stream.interrupt()
            elif stream.replaceable and 0 < rates.get(stream, 0) < trickle:
                assert stream.answered_at is not None
                if now - stream.answered_at > 4 * self.latency:  # Past TCP's slow start.
                    stream.dismissed = True
                    stream.interrupt()
