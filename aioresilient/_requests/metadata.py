"""Requests that move no file's bytes, such as for a page of a listing."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Self, TypeVar

from aioresilient._progress.counters import Counters
from aioresilient._requests.host import Host, Slot, SlotOwner
from aioresilient._requests.outage import EndpointHealth, OutageTimer
from aioresilient._requests.retrying import RequestLimits, RequestRetry
from aioresilient._retry import RetryEvent
from aioresilient.errors import AccessDeniedError, NotFoundError

T = TypeVar("T")


class MetadataRetrier:
    """The `Retrier` that one call lends to its sources."""

    def __init__(
        self, limits: RequestLimits, counters: Counters, timer: OutageTimer | None = None
    ) -> None:
        self._limits = limits
        self._counters = counters
        self._timer = timer or OutageTimer(EndpointHealth())

    def timed_by(self, timer: OutageTimer) -> Self:
        return type(self)(self._limits, self._counters, timer)

    async def __call__(self, request: Callable[[float], Awaitable[T]], host: str, name: str) -> T:
        limits, timer = self._limits, self._timer
        retry = _TimedRetry(limits, limits.limiter.host(host), self._counters, name, timer)
        exceeded = 0.0

        async def attempt(slot: Slot) -> list[T]:
            """The result, or nothing if it has given its slot to another caller."""
            nonlocal exceeded
            retry.queueing.close()
            timeout, since = retry.read_timeout(exceeded), monotonic()
            slot.note_request(math.inf)  # The request times its own silences.
            try:
                async with asyncio.timeout(None) as slot.timer:
                    result = await request(timeout)
            except TimeoutError:
                if slot.preempted:
                    return []
                raise
            except (NotFoundError, AccessDeniedError):
                timer.note_reply(monotonic() - since)
                raise
            finally:
                slot.timer = None
                if (waited := monotonic() - since) >= 0.9 * timeout:
                    exceeded = waited
            timer.note_reply(waited)
            slot.host.answered = True
            slot.host.note_success()
            return [result]

        with timer.running(), retry.queueing:
            while not (results := await retry.run(attempt)):
                pass
        return results[0]


class _TimedRetry(RequestRetry):
    def __init__(
        self, limits: RequestLimits, host: Host, counters: Counters, name: str, timer: OutageTimer
    ) -> None:
        super().__init__(limits, host, SlotOwner(), counters, name)
        self._timer = timer
        self.queueing = contextlib.ExitStack()
        """Pauses the timer until an attempt has its slot, and has passed the policy's own limit."""

    async def ready(self) -> bool:
        if self._host.paused_until > monotonic():  # This wait is the host's doing, and not ours.
            self._timer.note_failure()
        else:
            self.queueing.enter_context(self._timer.paused())
        return await super().ready()

    def retrying(self, event: RetryEvent) -> None:
        super().retrying(event)
        self.queueing.close()
        self._timer.note_failure()
