"""The slots that all files of all of a client's callers share.

A transfer queues for one slot at a time and gives it back after each range, so a first-come queue
takes turns among files. A slot comes with one buffer, which is what bounds the engine's memory.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from time import monotonic

from aioresilient._progress.process import all_transfers
from aioresilient._requests.host import Host, Slot, SlotOwner, Waiter
from aioresilient._retry import clock

_TICK = 0.025
_STARVED_AFTER = 0.25
_BUFFER = 512 * 1024
_BYTE_BUDGET = 64 << 20
_FEW = 4
_LARGE_BUFFER = 4 << 20
"""For when few requests fill the link, and calls to the writing thread are what costs."""


class ConnectionLimiter:
    def __init__(self, ceiling: int, max_rate: float | None) -> None:
        self.ceiling = ceiling
        self.max_rate = max_rate
        self.moved = 0
        self.on_tick: set[Callable[[], None]] = set()
        """Called at each tick, since the passing of time can make a range worth stealing."""
        buffer_size = min(_BUFFER, _BYTE_BUDGET / ceiling, max_rate / 20 if max_rate else _BUFFER)
        self.buffer_size = max(1024, int(buffer_size))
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
        self, host: Host, owner: SlotOwner, *, urgent: bool, can_fail_over: bool = False
    ) -> Slot | None:
        """Wait for a slot. None if the host has paused, and the caller can fail over."""
        loop, now = asyncio.get_running_loop(), monotonic()
        self._busy[host] = None
        if self._ticker is None:
            self._ticker = loop.call_later(_TICK, self._tick)
        if not host.queue and self._has_room(host, now):
            return self._open(host, owner)
        waiter = Waiter(loop.create_future(), owner, now, can_fail_over)
        (host.queue.appendleft if urgent else host.queue.append)(waiter)
        try:
            return await waiter.granted
        except asyncio.CancelledError:
            if not waiter.granted.cancelled() and (slot := waiter.granted.result()):
                self.release(slot)
            raise

    def _has_room(self, host: Host, now: float) -> bool:
        room = self._in_use < self.ceiling and len(host.slots) < host.adaptive_limit.limit
        return room and now >= host.paused_until

    def _open(self, host: Host, owner: SlotOwner) -> Slot:
        slot = Slot(host, owner)
        host.slots.add(slot)
        owner.slots += 1
        self._in_use += 1
        return slot

    def release(self, slot: Slot) -> None:
        now = monotonic()
        slot.host.slots.remove(slot)
        slot.host.note_end(slot, now)
        slot.owner.slots -= 1
        self._in_use -= 1
        self._dispatch(now)

    def _dispatch(self, now: float) -> None:
        while ready := [host for host in self._busy if host.queue and self._has_room(host, now)]:
            host = min(ready, key=lambda host: host.queue[0].since)
            waiter = host.queue.popleft()
            if not waiter.granted.done():
                waiter.granted.set_result(self._open(host, waiter.owner))

    def note_failure(self, host: Host, pause: float = 0.0) -> None:
        """Keep away from the host for `pause` seconds, and send on those who can fail over."""
        host.note_failure()
        if clock.switches:
            return
        host.paused_until = max(host.paused_until, monotonic() + pause)
        for waiter in host.queue:
            if waiter.can_fail_over and not waiter.granted.done():
                waiter.granted.set_result(None)

    def range_length(self, host: Host, unread: int) -> int:
        length = host.range_length(unread)
        # What is asked for crosses the link at full speed, however slowly it is read.
        return int(min(length, max(64 * 1024, self.max_rate / 32))) if self.max_rate else length

    @property
    def spare(self) -> int:
        return self.ceiling - self._in_use

    def take_buffer(self, wanted: int) -> memoryview:
        large = self._in_use <= _FEW and wanted >= _LARGE_BUFFER and self.max_rate is None
        size = _LARGE_BUFFER if large else self.buffer_size
        return self._buffers[size].pop() if self._buffers[size] else memoryview(bytearray(size))

    def return_buffer(self, buffer: memoryview) -> None:
        """Only for a buffer that no thread can still be using."""
        self._buffers[len(buffer)].append(buffer)

    def count(self, slot: Slot, count: int) -> None:
        slot.waiting_since = None
        slot.received += count
        slot.host.moved += count
        self.moved += count
        all_transfers.received += count

    def throttle(self, count: int) -> float:
        """Count bytes against the rate limit, and say for how long their reader must sleep."""
        if self.max_rate is None:
            return 0.0
        now = monotonic()
        self._paid_until = max(self._paid_until, now - 0.05) + count / self.max_rate
        return self._paid_until - now

    def _tick(self) -> None:
        now = monotonic()
        for host in list(self._busy):
            while host.queue and host.queue[0].granted.done():
                host.queue.popleft()
            if not host.slots and not host.queue:
                del self._busy[host]
                continue
            host.inspect(now)
            host.adapt(now)
            if host.queue and now - host.last_release > _STARVED_AFTER:
                self._preempt_for_starved(host, now)
        self._dispatch(now)
        for callback in list(self.on_tick):
            callback()
        if self._busy:
            self._ticker = asyncio.get_running_loop().call_later(_TICK, self._tick)
        else:
            self._ticker = None
            self._buffers.clear()

    def _preempt_for_starved(self, host: Host, now: float) -> None:
        """Keep a file that has no slot from waiting behind slow ranges of another."""
        starved = (w for w in host.queue if not w.owner.slots and now - w.since > _STARVED_AFTER)
        waiter = next(starved, None)
        if waiter is None or now < host.paused_until:
            return
        holders = [host] if len(host.slots) >= host.adaptive_limit.limit else list(self._busy)
        moving = [s for held in holders for s in held.slots if s.replaceable and s.received]
        victim = max(moving, key=lambda slot: slot.owner.slots, default=None)
        # Two files that could only swap a single slot back and forth do so less often.
        if victim and (victim.owner.slots > 1 or now - waiter.since > 8 * _STARVED_AFTER):
            victim.preempted = True
            host.last_release = now
            host.queue.remove(waiter)
            host.queue.appendleft(waiter)
