"""The slots that all files of all of a client's callers share.

A transfer queues for one slot at a time and gives it back after each range, so files take turns.
A free slot goes to the caller who holds fewest. One who has waited too long takes a slot from
whoever holds clearly more, or else gets a first one beyond the host's limit. A slot comes with one
buffer, which is what bounds the engine's memory.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from time import monotonic

from aioresilient._progress.process import all_transfers
from aioresilient._requests.descriptors import CONNECTION, descriptors
from aioresilient._requests.host import Host, Slot, SlotOwner, Waiter
from aioresilient._retry import clock
from aioresilient._tasks.caller import current_caller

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
        self.throttled_at = 0.0
        """When `max_rate` last made a reader sleep."""
        self._preempted_at = 0.0
        self._ticker: asyncio.TimerHandle | None = None

    def host(self, name: str) -> Host:
        if name not in self._hosts:
            self._hosts[name] = Host(name, self.ceiling)
        return self._hosts[name]

    async def acquire(
        self, host: Host, owner: SlotOwner, *, urgent: bool, can_fail_over: bool = False
    ) -> Slot | None:
        """Wait for a slot. None if the host has paused, and the caller can fail over."""
        now = monotonic()
        self._busy[host] = None
        if self._ticker is None:
            self._plan_tick()
        caller = current_caller.get()
        if not host.queue and self.spare > 0 and host.has_room(now):
            return self._open(Slot(host, owner, caller))
        waiter = Waiter(
            asyncio.get_running_loop().create_future(), owner, caller, now, can_fail_over
        )
        host.queue.add(caller, waiter, first=urgent)
        try:
            return await waiter.granted
        except asyncio.CancelledError:
            if not waiter.granted.cancelled() and (slot := waiter.granted.result()):
                self.release(slot)
            raise
        finally:
            if waiter.granted.cancelled() or waiter.granted.result() is None:
                host.queue.discard(caller, waiter)

    def _open(self, slot: Slot) -> Slot:
        slot.host.slots.add(slot)
        slot.host.last_grant = slot.opened_at
        self._count_slot(slot, 1)
        return slot

    def release(self, slot: Slot) -> None:
        now = monotonic()
        slot.host.release(slot, now)
        self._count_slot(slot, -1)
        if _is_handed_over(slot, now):
            self._grant_next(slot.host)
        self._dispatch(now)

    def _count_slot(self, slot: Slot, step: int) -> None:
        slot.owner.slots += step
        slot.caller.slots += step
        self._in_use += step
        descriptors.in_use[CONNECTION] += step

    def _dispatch(self, now: float) -> None:
        while ready := [host for host in self._busy if host.queue and host.has_room(now)]:
            if self.spare <= 0:
                return
            self._grant_next(ready[0] if len(ready) == 1 else min(ready, key=_claim_to_a_slot))

    def _grant_next(self, host: Host) -> None:
        waiter = host.queue.pop()
        if not waiter.granted.done():
            waiter.granted.set_result(self._open(Slot(host, waiter.owner, waiter.caller)))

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
        """How many more slots there are. One is always allowed, however few descriptors remain."""
        unused = descriptors.share(CONNECTION) - descriptors.in_use[CONNECTION]
        return min(self.ceiling - self._in_use, max(unused, 0 if self._in_use else 1))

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
        if self._paid_until > now:
            self.throttled_at = now
        return self._paid_until - now

    def _plan_tick(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(_TICK, self._tick, monotonic() + _TICK)

    def _tick(self, due: float) -> None:
        now = monotonic()
        for host in list(self._busy):
            if not host.slots and not host.queue:
                del self._busy[host]
                continue
            if now - due > _TICK:
                host.discount_pause(now - due, now)
            host.inspect(now)
            host.adapt(now)
        if now - self._preempted_at > _STARVED_AFTER / 4:
            self._preempt_for_starved(now)
        self._dispatch(now)
        for callback in list(self.on_tick):
            callback()
        if self._busy:
            self._plan_tick()
        else:
            self._ticker = None
            self._buffers.clear()

    def _preempt_for_starved(self, now: float) -> None:
        """Keep a request from waiting behind others that are slow, silent or stuck on a disk."""
        self._preempted_at = now
        hosts = (host for host in self._busy if host.queue and now >= host.paused_until)
        for host in sorted(hosts, key=_claim_to_a_slot):
            waiter = host.queue.peek()
            if now - max(waiter.since, host.last_grant) < _STARVED_AFTER:
                continue
            holders = list(self._busy) if host.has_room(now) else [host]
            slots = (slot for holder in holders for slot in holder.slots if slot.preemptible)
            yielding = [slot for slot in slots if _must_yield(slot, waiter, host, now)]
            if yielding:
                slot = max(yielding, key=lambda s: (s.caller.slots, s.owner.slots, -s.received))
                slot.owner.turns_lost += not slot.received
                slot.preempt()
                return
            while self._may_exceed_limit(host, now):
                self._grant_next(host)

    def _may_exceed_limit(self, host: Host, now: float) -> bool:
        """For a caller's first request to it. Half of all slots are left for other hosts."""
        if not host.queue or self.spare <= self.ceiling // 2 or host.is_refusing(now):
            return False
        caller = host.queue.next_caller()
        return all(slot.caller is not caller for slot in host.slots)


def _claim_to_a_slot(host: Host) -> tuple[int, int, float]:
    """The lowest goes first."""
    waiter = host.queue.peek()
    return waiter.caller.slots, len(host.slots), waiter.since


def _is_handed_over(slot: Slot, now: float) -> bool:
    """Whether a released slot goes to another caller although its host is at its limit.

    A limit that has fallen ends no request, so the host may stay above it for as long as they last.
    """
    host = slot.host
    if not (slot.preempted and host.queue) or host.has_room(now) or now < host.paused_until:
        return False
    caller = host.queue.next_caller()
    return caller is not slot.caller and caller.slots <= slot.caller.slots


def _must_yield(slot: Slot, waiter: Waiter, host: Host, now: float) -> bool:
    """Whether the slot's caller, host or file holds so many more that a swap makes things even."""
    if slot.caller is waiter.caller:
        return bool(slot.received) and slot.owner.slots > 1 and not waiter.owner.slots
    if slot.caller.slots > waiter.caller.slots + 1:
        return True
    if waiter.caller.slots:
        return False
    if len(slot.host.slots) > len(host.slots) + 1:
        return True
    # Two callers that could only swap a single slot back and forth do so less often. A turn that
    # was too short for a first byte doubles the next, or a slow server would never get to answer.
    may_swap = bool(slot.received) or slot.host is not host
    turn = 8 * _STARVED_AFTER * (1 if slot.received else 1 << min(slot.owner.turns_lost, 10))
    return may_swap and now - max(waiter.since, slot.opened_at) > turn
