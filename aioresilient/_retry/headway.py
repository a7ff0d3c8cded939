"""Retrying for as long as a transfer gets somewhere: the engine's use of the combinator."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from aioresilient._retry.classify import server_wait
from aioresilient._retry.clock import now
from aioresilient._retry.decision import LONGEST_ASKED_WAIT, Limit, Standing
from aioresilient._retry.drivers import drive
from aioresilient._retry.policy import Retry
from aioresilient._retry.report import RetryEvent
from aioresilient._retry.run import Run

T = TypeVar("T")

MOST_ASKED_IN_ALL = 1800.0
"""Seconds that a server may have us wait in all, with no progress in between."""


class Headway(Protocol):
    """How far a transfer has come. It is read at the start and after each failure."""

    @property
    def own(self) -> int:
        """Grows as the attempts move bytes, which starts the count, backoff and clock afresh.

        Bytes that are moved again must not count, or a server that always fails at the same byte
        would be tried for ever.
        """

    @property
    def shared(self) -> int:
        """Grows as any part of the job moves bytes, which starts the clock afresh."""

    @property
    def patience(self) -> float | None:
        """A cap on the policy's timeout."""

    @property
    def excused(self) -> float:
        """Seconds in all that the attempts have spent queueing, which are not lack of progress."""

    def waiting(self, event: RetryEvent) -> None:
        """Called before each wait."""


async def call_while_progressing(
    policy: Retry, attempt: Callable[[], Awaitable[T]], headway: Headway
) -> T:
    """Retry `attempt` until it has made no progress for `policy.timeout`.

    No attempt is interrupted or hedged, and an outer policy's deadline does not apply.
    """
    return await drive(_ProgressingRun(policy, attempt, headway), attempt, (), {})


class _ProgressingRun(Run):
    _made_at_progress = 0
    _asked = 0.0
    """Seconds waited at the server's request, since the last progress."""
    _was_asked = False

    def __init__(self, policy: Retry, attempt: object, headway: Headway) -> None:
        super().__init__(policy, attempt, asyncio.current_task())
        self._headway = headway
        self._own = headway.own
        self._shared = headway.shared
        self._progress_at = self._started - headway.excused

    def _set_deadline(self) -> None:
        """The timeout bounds only the time without progress, so an attempt has no deadline."""

    def failure_in(self, error: BaseException | None, result: object) -> Exception | None:
        # The user's `on_result` was not written for the engine's own values.
        return None if error is None else super().failure_in(error, result)

    def _standing(self, failure: Exception) -> Standing:
        headway = self._headway
        active = now() - headway.excused  # A clock that stands still while an attempt queues.
        own, shared, patience = headway.own, headway.shared, headway.patience
        if own > self._own:
            self._made_at_progress = self.made
        if own > self._own or shared > self._shared:
            self._progress_at, self._asked = active, 0.0
        self._own, self._shared = own, shared
        allowed = min(self.policy.timeout or math.inf, math.inf if patience is None else patience)
        asked = server_wait(failure)
        self._was_asked = bool(asked)
        return Standing(
            failures=self.made - self._made_at_progress,
            time_left=allowed - (active - self._progress_at - self._asked),
            time_limit=Limit.NO_PROGRESS,
            asked=asked,
            longest_asked=min(LONGEST_ASKED_WAIT, MOST_ASKED_IN_ALL - self._asked),
        )

    def _announce(self, event: RetryEvent) -> None:
        if self._was_asked:
            self._asked += event.delay
        self._headway.waiting(event)
        super()._announce(event)
