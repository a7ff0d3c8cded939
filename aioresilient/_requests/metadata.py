"""Requests that move no file's bytes, such as for a page of a listing."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar, cast

from aioresilient._progress.counters import Counters
from aioresilient._requests.host import Slot, SlotOwner
from aioresilient._requests.retrying import RequestLimits, RequestRetry

T = TypeVar("T")


class MetadataRetrier:
    """The `Retrier` that one call lends to its sources."""

    def __init__(self, limits: RequestLimits, counters: Counters) -> None:
        self._limits = limits
        self._counters = counters

    async def __call__(self, request: Callable[[float], Awaitable[T]], host: str, name: str) -> T:
        limits = self._limits
        retry = RequestRetry(limits, limits.limiter.host(host), SlotOwner(), self._counters, name)
        exceeded = 0.0

        async def attempt(slot: Slot) -> T:
            nonlocal exceeded
            timeout, since = retry.read_timeout(exceeded), monotonic()
            try:
                result = await request(timeout)
            finally:
                if (waited := monotonic() - since) >= 0.9 * timeout:
                    exceeded = waited
            slot.host.answered = True
            slot.host.note_success()
            return result

        return cast(T, await retry.run(attempt))
