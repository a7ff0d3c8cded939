"""The slots that all files of all of a client's callers share.

A transfer queues for one slot at a time and gives it back after each range, so a first-come queue
takes turns among files. A slot comes with one buffer, which is what bounds the engine's memory.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from time import monotonic

from aioresilient._requests.host import Host, Owner, Slot, Waiter
from aioresilient._retry import clock

_TICK = 0.025
_STARVED_AFTER = 0.25
_PIECE = 512 * 1024
_BYTE_BUDGET = 64 << 20
_FEW = 4
_LARGE_PIECE = 4 << 20
"""For when few streams fill the link, and trips to the writing thread are what costs."""


class ConnectionLimiter:
    def __init__(self, ceiling: int, max_rate: float | None) -> None:
        self.ceiling = ceiling
        self.max_rate = max_rate
        self.moved = 0
        self.watchers: set[Callable[[], None]] = set()
        """Called at each tick, since the passing of time can make a range worth stealing."""
        piece = min(_PIECE, _BYTE_BUDGET / ceiling, max_rate / 20 if max_rate else _PIECE)
        self.piece = max(1024, int(piece))
        self._hosts: dict[str, Host] = {}
        self._busy: dict[Host, None] = {}
        self._in_use = 0
        self._buffers: defaultdict[int, list[memoryview]] = defaultdict(list)
        self._paid_until = 0.0
        self._ticker: asyncio.TimerHandle | None = None

    def host(self, name: str) -> Host:
        if name not in self._hosts:
            self._hosts[name] = Host(name, self.ceiling)
        return self._hosts[name]

    async def acquire(
        self, host: Host, owner: Owner, *, urgent: bool, has_choice: bool = False
    ) -> Slot | None:
        """Wait for a slot. None if the host has paused, and the caller has a choice."""
        loop, now = asyncio.get_running_loop(), monotonic()
        self._busy[host] = None
        if self._ticker is None:
            self._ticker = loop.call_later(_TICK, self._tick)
        if not host.queue and self._has_room(host, now):
            return self._open(host, owner)
        waiter = Waiter(loop.create_future(), owner, now, has_choice)
        (host.queue.appendleft if urgent else host.queue.append)(waiter)
        try:
            return await waiter.turn
        except asyncio.CancelledError:
            if not waiter.turn.cancelled() and (stream := waiter.turn.result()):
                self.release(stream)
            raise

    def _has_room(self, host: Host, now: float) -> bool:
        room = self._in_use < self.ceiling and len(host.streams) < host.growth.limit
        return room and now >= host.paused_until

    def _open(self, host: Host, owner: Owner) -> Slot:
        stream = Slot(host, owner)
        host.streams.add(stream)
        owner.streams += 1
        self._in_use += 1
        return stream

    def release(self, stream: Slot) -> None:
        now = monotonic()
        stream.host.streams.remove(stream)
        stream.host.note_end(stream, now)
        stream.owner.streams -= 1
        self._in_use -= 1
        self._dispatch(now)

    def _dispatch(self, now: float) -> None:
        while ready := [host for host in self._busy if host.queue and self._has_room(host, now)]:
            host = min(ready, key=lambda host: host.queue[0].since)
            waiter = host.queue.popleft()
            if not waiter.turn.done():
                waiter.turn.set_result(self._open(host, waiter.owner))

    def pause(self, host: Host, seconds: float) -> None:
        if clock.switches:
            return
        host.paused_until = max(host.paused_until, monotonic() + seconds)
        for waiter in host.queue:
            if waiter.has_choice and not waiter.turn.done():
                waiter.turn.set_result(None)

    def range_length(self, host: Host, unread: int) -> int:
        length = host.range_length(unread)
        # What is asked for crosses the link at full speed, however slowly it is read.
        return int(min(length, max(64 * 1024, self.max_rate / 32))) if self.max_rate else length

    @property
    def spare(self) -> int:
        return self.ceiling - self._in_use

    def take_buffer(self, wanted: int) -> memoryview:
        large = self._in_use <= _FEW and wanted >= _LARGE_PIECE and self.max_rate is None
        size = _LARGE_PIECE if large else self.piece
        return self._buffers[size].pop() if self._buffers[size] else memoryview(bytearray(size))

    def return_buffer(self, buffer: memoryview) -> None:
        """Only for a buffer that no thread can still be using."""
        self._buffers[len(buffer)].append(buffer)

    def count(self, stream: Slot, count: int) -> None:
        stream.listening_since = None
        stream.received += count
        stream.host.moved += count
        self.moved += count

    def charge(self, count: int) -> float:
        """Count bytes against the rate limit, and say for how long their reader must rest."""
        if self.max_rate is None:
            return 0.0
        now = monotonic()
        self._paid_until = max(self._paid_until, now - 0.05) + count / self.max_rate
        return self._paid_until - now

    def _tick(self) -> None:
        now = monotonic()
        for host in list(self._busy):
            while host.queue and host.queue[0].turn.done():
                host.queue.popleft()
            if not host.streams and not host.queue:
                del self._busy[host]
                continue
            host.inspect(now)
            host.adapt(now)
            if host.queue and now - host.last_turnover > _STARVED_AFTER:
                self._make_way(host, now)
        self._dispatch(now)
        for watcher in list(self.watchers):
            watcher()
        if self._busy:
            self._ticker = asyncio.get_running_loop().call_later(_TICK, self._tick)
        else:
            self._ticker = None
            self._buffers.clear()

    def _make_way(self, host: Host, now: float) -> None:
        """Keep a file that has no stream from waiting behind slow ranges of another."""
        starved = (w for w in host.queue if not w.owner.streams and now - w.since > _STARVED_AFTER)
        waiter = next(starved, None)
        if waiter is None or now < host.paused_until:
            return
        holders = [host] if len(host.streams) >= host.growth.limit else list(self._busy)
        moving = [s for held in holders for s in held.streams if s.replaceable and s.received]
        victim = max(moving, key=lambda stream: stream.owner.streams, default=None)
        # Two files that could only swap a single slot back and forth do so at a slower beat.
        if victim and (victim.owner.streams > 1 or now - waiter.since > 8 * _STARVED_AFTER):
            victim.dismissed = True
            host.last_turnover = now
            host.queue.remove(waiter)
            host.queue.appendleft(waiter)
