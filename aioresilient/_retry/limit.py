"""A limit on rate and concurrency, with one queue for all tasks, loops and threads.

It has no task or thread of its own. Whoever joins, leaves or frees a slot admits those who are due,
in order. If the first in the queue is not due yet, it alone sets a timer.
"""

import asyncio
import math
import os
from collections import OrderedDict
from datetime import timedelta
from types import TracebackType
from typing import Any, TypeAlias
from weakref import WeakSet

from aioresilient._retry import checks, clock, guard
from aioresilient._retry.classify import is_breaker_refusal, server_wait
from aioresilient._retry.decision import LONGEST_ASKED_WAIT
from aioresilient._retry.schedule import Schedule
from aioresilient._retry.waiters import TaskWaiter, ThreadWaiter

Waiter: TypeAlias = TaskWaiter | ThreadWaiter

_ROUNDING = 1e-7


class RateLimit:
    """Lets `rate` calls start in any `per` seconds, and `concurrency` run at once.

    Either part works alone. Give it to a policy as `limit=`, or enter it with `async with` or
    `with`. Callers are served in the order of arrival, across tasks, loops and threads. When a
    call fails with a `Retry-After`, no other starts until that has passed.
    """

    def __init__(
        self,
        rate: float | None = None,
        *,
        per: float | timedelta = 1.0,
        concurrency: int | None = None,
    ) -> None:
        self._rate, self._per, self._concurrency = rate, checks.as_period("per", per), concurrency
        if rate is not None:
            checks.check_positive("rate", rate)
        elif concurrency is None or self._per != 1:
            raise TypeError(
                "RateLimit needs a rate, as in RateLimit(50, per=60), or concurrency= without per=."
            )
        if concurrency is not None:
            checks.check_count("concurrency", concurrency)
        self._schedule = Schedule(rate, self._per)
        self._empty()
        _limits.add(self)

    def _empty(self) -> None:
        self._free = self._concurrency or math.inf
        self._queue: OrderedDict[Waiter, None] = OrderedDict()
        self._timekeeper: Waiter | None = None
        """The first in the queue, once it has been told to wait for the schedule."""
        self._has_many_loops = False

    def __repr__(self) -> str:
        return f"RateLimit({self._rate}, per={self._per}, concurrency={self._concurrency})"

    def __getstate__(self) -> dict[str, Any]:
        return {"rate": self._rate, "per": self._per, "concurrency": self._concurrency}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        RateLimit.__init__(self, **settings)

    def __enter__(self) -> None:
        if not self._try_acquire():
            self._acquire_blocking()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if isinstance(error, Exception) and not is_breaker_refusal(error):
                self._pause(server_wait(error))
        finally:
            self._release()

    async def __aenter__(self) -> None:
        if not self._try_acquire():
            await self._acquire()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None or self._concurrency:
            self.__exit__(kind, error, traceback)

    def _try_acquire(self) -> bool:
        with guard.lock:
            if self._queue or not self._free:
                return False
            if not clock.switches:
                now = clock.monotonic()
                if now < self._schedule.due:
                    return False
                self._schedule.start(now)
            self._free -= 1
            return True

    async def _acquire(
        self, timeout: float = math.inf, unless: asyncio.Future[Any] | None = None
    ) -> bool:
        """Queue for a slot. False if `timeout` has passed or `unless` has ended before that."""
        waiter, until = TaskWaiter(), clock.monotonic() + timeout
        if unless is not None:
            unless.add_done_callback(waiter.resume)
        try:
            self._join(waiter)
            while not waiter.admitted and not (unless is not None and unless.done()):
                if not (seconds := self._poll(waiter, until)):
                    break
                await waiter.sleep(seconds)
        except BaseException:
            self._abandon(waiter)
            raise
        return waiter.admitted or self._leave(waiter)

    def _acquire_blocking(self, timeout: float = math.inf) -> bool:
        waiter, until = ThreadWaiter(), clock.monotonic() + timeout
        try:
            self._join(waiter)
            while True:
                with guard.lock:
                    seconds = self._poll(waiter, until)
                    # Nothing can bring the timekeeper's turn forward, so nothing need wake it.
                    sleep = clock.sleep_blocking if waiter is self._timekeeper else waiter.sleep
                if not seconds:
                    break
                sleep(seconds)
        except BaseException:
            self._abandon(waiter)
            raise
        return self._leave(waiter)

    def _release(self) -> None:
        if self._concurrency:
            with guard.lock:
                # A forked child may leave a block that its parent entered.
                self._free = min(self._free + 1, self._concurrency)
                if self._queue:
                    self._admit()

    def _pause(self, seconds: float | None, longest: float = LONGEST_ASKED_WAIT) -> None:
        """Start no call for `seconds`. A wait too long to sit out would hang every caller."""
        if seconds and seconds <= longest and not clock.switches:
            with guard.lock:
                self._schedule.hold_until(clock.monotonic() + seconds)

    def _join(self, waiter: Waiter) -> None:
        with guard.lock:
            if not self._queue:
                self._has_many_loops = False
            elif next(reversed(self._queue)).loop is not waiter.loop:
                self._has_many_loops = True
            self._queue[waiter] = None

    def _poll(self, waiter: Waiter, until: float) -> float:
        """How long `waiter` should sleep, or 0 if it is admitted or out of time."""
        with guard.lock:
            self._admit(awake=waiter)
            if waiter.admitted:
                return 0.0
            now = clock.monotonic()
            if until - now < _ROUNDING:
                return 0.0
            if waiter is self._timekeeper:
                until = min(until, self._schedule.due)
            elif self._has_many_loops:
                # The timekeeper's loop may be blocked or closed, so the others look now and then.
                until = min(until, now + max(0.1, len(self._queue) / 1000))
            return max(until - now, _ROUNDING)

    def _leave(self, waiter: Waiter) -> bool:
        """Leave the queue. True if `waiter` was admitted first, and so holds a slot."""
        with guard.lock:
            if not waiter.admitted:
                self._queue.pop(waiter, None)
                self._admit()
            return waiter.admitted

    def _abandon(self, waiter: Waiter) -> None:
        if self._leave(waiter):
            self._release()

    def _admit(self, awake: Waiter | None = None) -> None:
        """Admit all who are due, in order. Call it with the lock held."""
        schedule, now = self._schedule, clock.monotonic()
        start = schedule.start if self._timekeeper is None else schedule.start_after_wait
        while self._free and (first := next(iter(self._queue), None)) is not None:
            if first.is_gone:
                self._queue.pop(first, None)
                continue
            if not clock.switches:
                if now + _ROUNDING < schedule.due:
                    if first is not self._timekeeper and first is not awake:
                        first.wake()
                    self._timekeeper = first
                    return
                start(now)
            self._queue.pop(first, None)
            self._free -= 1
            first.admitted = True
            if first is not awake:
                first.wake()
        self._timekeeper = None


_limits: WeakSet[RateLimit] = WeakSet()


def _forget_other_threads() -> None:
    """Those who held a slot or queued at a fork do not run in the child."""
    for limit in _limits:
        limit._empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def limits_concurrency(limit: RateLimit | None) -> bool:
    return limit is not None and limit._concurrency is not None
