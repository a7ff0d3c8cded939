"""Retrying for as long as a transfer gets somewhere: the engine's use of the combinator."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Protocol, TypeVar

from aioresilient._retry import between
from aioresilient._retry.clock import now
from aioresilient._retry.decision import LONGEST_ASKED_WAIT, Limit, Standing
from aioresilient._retry.policy import Retry
from aioresilient._retry.report import RetryEvent
from aioresilient._retry.run import Run

T = TypeVar("T")

MOST_ASKED_IN_ALL = 1800.0
"""Seconds that a server may have us wait in all, with no progress in between."""


class Retryable:
    """Work that `call_while_progressing` retries, as it answers the retry's questions.

    The counts are read at the start and after each failure. The defaults describe a call that
    never makes progress.
    """

    name: str = ""
    """What events and notes call the transfer."""
    own_progress = 0
    """Grows as these attempts move bytes, which restarts the count, backoff and clock. Bytes that
    are moved again must not count, or a server that always fails at one would be tried for ever."""
    queued = 0.0
    """Seconds in all that were spent in our own queues, which are not lack of progress."""

    @property
    def shared_progress(self) -> int:
        """Grows as others move bytes of the same file, which restarts the count and the clock."""
        return 0

    @property
    def time_cap(self) -> float | None:
        """A cap on the policy's timeout."""
        return None

    def handles(self, error: Exception) -> bool:
        """Whether another attempt could help. Only such errors are put to the policy."""
        return True

    async def ready(self) -> bool:
        """Get what an attempt needs, such as a slot. False ends the call: none is needed now."""
        return True

    def retrying(self, event: RetryEvent) -> None:
        """Called when the policy has allowed another attempt, before the wait."""


class Delegate(Protocol):
    async def __call__(
        self, policy: Retry, attempt: Callable[[], Awaitable[T]], work: Retryable
    ) -> T | None: ...


delegate: Delegate | None = None
"""Set in a worker process, which hands each such call to the policy in its parent."""


async def call_while_progressing(
    policy: Retry, attempt: Callable[[], Awaitable[T]], work: Retryable
) -> T | None:
    """Retry `attempt` until it has made no progress for `policy.timeout`.

    It returns None if the work has called the attempts off. No attempt is interrupted or hedged,
    and an outer policy's deadline does not apply. Time in the queue of the policy's limit is no
    lack of progress.
    """
    if delegate is not None:
        return await delegate(policy, attempt, work)
    run = _ProgressingRun(policy, attempt, work)
    while await work.ready():
        if policy.limit is not None:
            await between.queue(run, policy.limit)
        with run:
            result = await attempt()
        if run.delay is None:
            return result
        await between.wait_to_retry(run, run.delay)
    return None


def as_outer(policy: Retry) -> Retry:
    """The policy for a call whose attempts make requests under that same policy.

    Those pass the breaker and the limit themselves. If the outer call did too, it would take a
    half-open breaker's one probe or the limit's last slot, and its own requests would get none.
    """
    if policy.breaker is None and policy.limit is None:
        return policy
    return replace(policy, breaker=None, limit=None)


class _ProgressingRun(Run):
    _made_at_progress = 0
    _forgiven = 0
    _asked = 0.0
    """Seconds waited at the server's request, since the last progress."""
    _was_asked = False

    def __init__(self, policy: Retry, attempt: object, work: Retryable) -> None:
        super().__init__(policy, attempt, asyncio.current_task())
        self._work = work
        self._own = work.own_progress
        self._shared = work.shared_progress
        self._progress_at = self._started - work.queued

    @property
    def name(self) -> str:
        return self.policy.name or self._work.name

    @property
    def event_name(self) -> str:
        return self.policy.name or "transfer"

    @property
    def time_left(self) -> float:
        return math.inf

    @property
    def _longest_asked(self) -> float:
        return LONGEST_ASKED_WAIT

    def _set_deadline(self) -> None:
        """The timeout bounds only the time without progress, so an attempt has no deadline."""

    def failure_in(self, error: BaseException | None, result: object) -> Exception | None:
        # The user's `on_result` was not written for the engine's own values.
        handled = isinstance(error, Exception) and self._work.handles(error)
        return super().failure_in(error, result) if handled else None

    def _standing(self, failure: Exception) -> Standing:
        work = self._work
        active = now() - work.queued - self.queued  # It stands still while an attempt queues.
        own, shared, cap = work.own_progress, work.shared_progress, work.time_cap
        if own > self._own:
            self._made_at_progress, self._forgiven = self.made, 0
        elif shared > self._shared:
            self._forgiven = self.made - self._made_at_progress - 1
        if own > self._own or shared > self._shared:
            self._progress_at, self._asked = active, 0.0
        self._own, self._shared = own, shared
        allowed = min(self.policy.timeout or math.inf, math.inf if cap is None else cap)
        asked = self._named_wait(failure)
        self._was_asked = bool(asked)
        return Standing(
            failures=self.made - self._made_at_progress,
            forgiven=self._forgiven,
            time_left=allowed - (active - self._progress_at - self._asked),
            time_limit=Limit.NO_PROGRESS,
            asked=asked,
            longest_asked=min(LONGEST_ASKED_WAIT, MOST_ASKED_IN_ALL - self._asked),
        )

    def _announce(self, event: RetryEvent) -> None:
        if self._was_asked:
            self._asked += event.delay
        self._work.retrying(event)
        super()._announce(event)
