"""Requests that send bytes. The limiter sees them go out, as it sees a download's come in."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from aioresilient._model.failures import TransientError
from aioresilient._progress.counters import Counters
from aioresilient._requests.host import Slot, SlotOwner
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._requests.retrying import RequestLimits, RequestRetry

T = TypeVar("T")

_LARGE = 1 << 20
"""A smaller body's time says more of the latency than of the connection's rate."""
_MOST_REPLACEMENTS = 4
"""A slow request loses what it has sent when it is replaced, so in the end one is left to run."""


class Exchange:
    """One try, as it tells the limiter how it is doing."""

    def __init__(self, limiter: ConnectionLimiter, slot: Slot, size: int, timeout: float) -> None:
        self.sent = 0
        self._limiter, self._slot, self._size, self._timeout = limiter, slot, size, timeout
        self._began = monotonic()

    def begin(self, least_timeout: float = 0.0) -> None:
        """The request is about to go out. Until now, no timeout has run."""
        self._began = monotonic()
        self._slot.note_request(max(self._timeout, least_timeout))

    def pause(self) -> None:
        """What it waits for now is not the host."""
        self._slot.waiting_since = None

    async def resume(self, count: int) -> None:
        """So many bytes are ready to be sent. Wait until the rate limit allows it."""
        if (delay := self._limiter.throttle(count)) > 0:
            await asyncio.sleep(delay)
        self._slot.waiting_since = monotonic()

    def note_sent(self, count: int) -> None:
        slot, now = self._slot, monotonic()
        if self._size >= _LARGE and slot.answered_at is None:
            slot.answered_at = now  # Its rate counts from here, until the reply has come.
        self.sent += count
        self._limiter.count(slot, count)
        slot.waiting_since = now
        if self.sent == self._size:  # Buffers on the way may still hold much of it.
            slot.read_timeout = max(slot.read_timeout, now - self._began)

    def note_reply(self) -> None:
        """The reply has begun, or more of it has come."""
        slot = self._slot
        if slot.answered_at is None and slot.waiting_since is not None:
            slot.note_answer(slot.read_timeout)
        slot.host.answered, slot.waiting_since = True, monotonic()


class Sender:
    """Makes one call's requests to one host, within the limits and under the retry policy."""

    def __init__(self, limits: RequestLimits, host: str, counters: Counters) -> None:
        """`counters` are for the requests that belong to no file."""
        self.limits = limits
        self.host = limits.limiter.host(host)
        self.accepted = 0
        """Bytes of the requests that have succeeded."""
        self._counters = counters

    async def __call__(
        self,
        request: Callable[[Exchange], Awaitable[T]],
        name: str,
        size: int = 0,
        counters: Counters | None = None,
    ) -> T:
        """`request` makes one try at sending `size` bytes."""
        retry = _RetriedSend(self, size, counters or self._counters, name)

        async def attempt(slot: Slot) -> list[T]:
            return await retry.attempt(slot, request)

        while not (result := await retry.run(attempt)):
            retry.replaced += 1  # As for a slow range, this is no failure to put to the policy.
        self.accepted += size
        return result[0]


class _RetriedSend(RequestRetry):
    def __init__(self, sender: Sender, size: int, counters: Counters, name: str) -> None:
        super().__init__(sender.limits, sender.host, SlotOwner(), counters, name)
        self.replaced = 0
        self._sender, self._size = sender, size
        self._exceeded = 0.0

    @property
    def shared_progress(self) -> int:
        """Not the bytes that were sent, since each try sends the same ones again."""
        return self._sender.accepted

    async def attempt(self, slot: Slot, request: Callable[[Exchange], Awaitable[T]]) -> list[T]:
        """The request's result, or nothing if the limiter has ended it for being slow."""
        limiter = self._limits.limiter
        exchange = Exchange(limiter, slot, self._size, self.read_timeout(self._exceeded))
        comparable = self._size >= _LARGE and limiter.max_rate is None
        slot.replaceable = comparable and self.replaced < _MOST_REPLACEMENTS
        timer = asyncio.timeout(None)
        try:
            async with timer as slot.timer:
                result = await request(exchange)
        except TimeoutError:
            if not timer.expired():
                raise
            if slot.preempted:
                return []
            self._exceeded = slot.read_timeout
            raise TransientError(f"{self.name} was silent for {slot.read_timeout:.2g} s") from None
        finally:
            slot.timer = None
            # Where a try is cut varies by the size of a buffer, which is no progress.
            self.own_progress = max(self.own_progress, exchange.sent // _LARGE)
        slot.host.note_success()
        return [result]
