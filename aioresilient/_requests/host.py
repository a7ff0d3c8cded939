"""What is known of one host, and of the requests that are open to it."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass, field
from time import monotonic, thread_time

from aioresilient._model.scheduler import HostSpeed
from aioresilient._requests.adaptive_limit import AdaptiveLimit, Meter
from aioresilient._tasks.caller import Caller, FairQueue

_SAMPLE_SECONDS = 0.2
"""Seconds after which a request's rate says something."""
_TRICKLE = 1 / 8
_SAMPLE_BYTES = 256 * 1024
_FIRST_RANGE = 2 << 20
_SHORTEST_RANGE = 1 << 20
_LONGEST_RANGE = 32 << 20


class SlotOwner:
    """The transfer that a slot belongs to."""

    slots = 0
    """How many it holds."""
    turns_lost = 0
    """How many it has had to give to another caller before their first byte."""


@dataclass(slots=True, eq=False, repr=False)
class Slot:
    """The right to have one request open, and how that request is doing."""

    host: "Host"
    owner: SlotOwner
    caller: Caller
    opened_at: float = field(default_factory=monotonic)
    timer: asyncio.Timeout | None = None
    """The limiter lets it expire, to interrupt the wait for the network."""
    read_timeout: float = 0.0
    waiting_since: float | None = None
    """None while it waits for the disk or the rate limit, for which the host is not to blame."""
    answered_at: float | None = None
    received: int = 0
    replaceable: bool = False
    """Another request could go on from where it is."""
    preempted: bool = False
    """It is to end early, through no failure."""

    def note_request(self, read_timeout: float) -> None:
        self.read_timeout, self.waiting_since = read_timeout, monotonic()

    def note_answer(self, read_timeout: float) -> None:
        assert self.waiting_since is not None
        self.answered_at = monotonic()
        self.caller.served_by.add(self.host.name)
        self.host.note_answer(self.answered_at - self.waiting_since)
        self.read_timeout, self.waiting_since = read_timeout, None

    def rate(self, now: float) -> float | None:
        if self.answered_at is None or now - self.answered_at < _SAMPLE_SECONDS:
            return None
        return self.received / (now - self.answered_at)

    @property
    def preemptible(self) -> bool:
        """It can be interrupted, and nothing that it has received would be lost."""
        waiting = self.waiting_since is not None and not (self.answered_at and self.received)
        resumable = self.replaceable and self.received > 0
        return self.timer is not None and not self.preempted and (waiting or resumable)

    def preempt(self) -> None:
        self.preempted = True
        self.interrupt()

    def interrupt(self) -> None:
        if self.timer is not None and not self.timer.expired():
            self.timer.reschedule(0)


@dataclass(slots=True, eq=False, repr=False)
class Waiter:
    """A request in its host's queue."""

    granted: asyncio.Future[Slot | None]
    owner: SlotOwner
    caller: Caller
    since: float
    can_fail_over: bool
    """It could go to another host, and so is sent away when this one pauses."""


class Host:
    def __init__(self, name: str, ceiling: int) -> None:
        self.name = name
        self.adaptive_limit = AdaptiveLimit(ceiling)
        self.slots: set[Slot] = set()
        self.queue: FairQueue[Waiter] = FairQueue(lambda caller: caller.slots)
        self.answered = name == "local"
        self.moved = 0
        self.latency = 0.0
        self.rate: float | None = None
        """What a healthy request brings in a second."""
        self.paused_until = 0.0
        self.avoid_until = 0.0
        """Until then, files that have another mirror go there."""
        self.failing_since = math.inf
        """The first of its failures since it last delivered."""
        self.last_grant = 0.0
        self.served_after_refusal = 0
        """Requests that it has refused without a reason, and then served."""
        self.warned_until = 0.0
        """Until then, failing over from it deserves no further warning."""
        self._avoid_for = 0.0
        self._self_limited = False
        self._wait_share = 0.0
        """How much of a successful request is spent waiting for the reply to begin."""
        self._latencies: deque[float] = deque(maxlen=256)
        self._rates: deque[float] = deque(maxlen=16)

    @property
    def speed(self) -> HostSpeed | None:
        """None while there is no telling a slow request from one that we hold back ourselves."""
        return HostSpeed(self.rate, self.latency) if self.rate and not self._self_limited else None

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
        files = max(1, len({slot.owner for slot in self.slots}))
        latency, each = min(self._latencies), unread * files / self.adaptive_limit.limit
        shortest, longest = self.rate * 4 * latency, self.rate * max(0.25, 16 * latency)
        length = min(max(shortest, each / 4), longest, each, _LONGEST_RANGE)
        return int(max(length, _SHORTEST_RANGE))

    def has_room(self, now: float) -> bool:
        return len(self.slots) < self.adaptive_limit.allowed(now) and now >= self.paused_until

    def is_refusing(self, now: float) -> bool:
        return self.adaptive_limit.allowed(now) < self.adaptive_limit.limit

    def adapt(self, now: float) -> None:
        """Move the limit on connections."""
        if self._is_latency_bound():
            self.adaptive_limit.rise_without_trial(now, latency=self.latency)
        else:
            meter = Meter(now, self.moved, thread_time())
            self.adaptive_limit.observe(meter, latency=self.latency, wanted=self._at_limit())

    def _at_limit(self) -> bool:
        return 0.9 * self.adaptive_limit.limit <= len(self.slots) <= self.adaptive_limit.limit

    def _is_latency_bound(self) -> bool:
        # A latency that has risen means that requests queue somewhere, and more would only add.
        waiting = self._wait_share > 0.7 and self._at_limit()
        return waiting and self.latency < 1.5 * min(self._latencies)

    def note_success(self) -> None:
        self._avoid_for = self.avoid_until = 0.0
        self.failing_since = math.inf

    def note_failure(self) -> None:
        now = monotonic()
        self.failing_since = min(self.failing_since, now)
        if now >= self.avoid_until:
            self._avoid_for = min(30.0, 2 * self._avoid_for or 0.5)
            self.avoid_until = now + self._avoid_for

    def release(self, slot: Slot, now: float) -> None:
        """Learn from a request that has ended, and free its slot."""
        if slot.answered_at and slot.received:
            share = (slot.answered_at - slot.opened_at) / max(now - slot.opened_at, 1e-6)
            self._wait_share += (share - self._wait_share) / 8
            adaptive_limit = self.adaptive_limit
            # `adapt` would do the same, but its next call may be most of a round trip away.
            if adaptive_limit.limit < adaptive_limit.ceiling and self._is_latency_bound():
                adaptive_limit.rise_without_trial(now, latency=self.latency)
        if slot.answered_at and (slot.received >= _SAMPLE_BYTES or slot.preempted):
            self._rates.append(slot.received / max(now - slot.answered_at, 0.001))
            self.rate = self.rate or self._rates[-1]
        self.slots.remove(slot)
        self._self_limited &= bool(self.slots)  # No inspection of an idle host would clear it.

    def discount_pause(self, seconds: float, now: float) -> None:
        """While the I/O loop stood still, it could not have seen a byte, so that is no silence."""
        for slot in self.slots:
            if slot.waiting_since is not None:
                slot.waiting_since = min(now, slot.waiting_since + seconds)

    def inspect(self, now: float) -> None:
        """Interrupt requests that are silent, or far slower than the rest."""
        rates = {slot: rate for slot in self.slots if (rate := slot.rate(now)) is not None}
        sample = sorted([*self._rates, *rates.values()])
        if sample:
            self.rate = sample[len(sample) * 2 // 3]
        not_reading = sum(slot.waiting_since is None for slot in self.slots)
        self._self_limited = 2 * not_reading > len(self.slots)
        trickle = _TRICKLE * (self.rate or 0) if len(sample) >= 4 and not self._self_limited else 0
        for slot in self.slots:
            if slot.waiting_since is None:
                continue
            if now - slot.waiting_since > slot.read_timeout:
                slot.interrupt()
            elif slot.replaceable and 0 < rates.get(slot, 0) < trickle:
                assert slot.answered_at is not None
                if now - slot.answered_at > 4 * self.latency:  # Past TCP's slow start.
                    slot.preempt()
