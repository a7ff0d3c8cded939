"""The state of one retried call. Policies hold none, so any number of tasks can share one."""

from __future__ import annotations

import asyncio
import concurrent.futures
import math
import sys
from types import TracebackType
from typing import TYPE_CHECKING, Any

from aioresilient._retry import deadline
from aioresilient._retry.backoff import draw
from aioresilient._retry.chain import chain
from aioresilient._retry.checks import name_of
from aioresilient._retry.classify import RetryAfter, server_wait
from aioresilient._retry.clock import now
from aioresilient._retry.deadline import Deadline
from aioresilient._retry.decision import LONGEST_ASKED_WAIT, Limit, Standing, decide
from aioresilient._retry.report import (
    RejectedResult,
    RetryEvent,
    announce,
    note_giving_up,
    was_given_up_on,
)
from aioresilient.errors import CircuitOpenError

if TYPE_CHECKING:
    from aioresilient._retry.policy import Retry

_NOTHING: Any = object()


class Run:
    """One call under a policy. Each attempt is one `with run:` block.

    A block that is to be tried again has its error swallowed, and leaves the seconds to wait in
    `delay`. Otherwise `delay` is None, and an error passes through.
    """

    # Defaults stand on the class, so that a call that succeeds at once sets next to nothing.
    made = 0
    delay: float | None = None
    result: Any = _NOTHING
    """What the attempt returned, for `on_result` to judge."""
    misused = False
    """The error is our own complaint about the function, which no rule may retry."""
    cancels = 0
    """The task's count of cancels at the start. It is not 0 in clean-up after a cancel, nor, before
    Python 3.13, after a `TaskGroup` has failed. Only a rise means that this call is cancelled."""
    _deadline: Deadline | None = None
    _ticket = 0
    _last_error: Exception | None = None

    def __init__(self, policy: Retry, function: object, task: asyncio.Task[Any] | None) -> None:
        self.policy = policy
        self._function = function
        self._task = task
        self._started = now()
        self._being_handled = sys.exception()
        if task is not None:
            self.cancels = task.cancelling()

    @property
    def name(self) -> str:
        return "block" if self._function is None else name_of(self._function)

    @property
    def _outer_limit(self) -> float:
        """When the policies around this one end. Read it between attempts, with our own lifted."""
        outer = deadline.current.get()
        blocking_since = self._started if self._task is None else math.inf
        return math.inf if outer is None else outer.binds_until(blocking_since)

    def __enter__(self) -> None:
        policy = self.policy
        if policy.breaker is not None:
            try:
                self._ticket = policy.breaker._admit()
            except CircuitOpenError as refusal:
                raise refusal from self._last_error
        if policy.budget is not None and not self.made:
            policy.budget._count_call()
        self.made += 1
        if policy.timeout is not None or policy.attempt_timeout is not None:
            self._set_deadline()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self.delay = None
        if self._deadline is not None:
            self._deadline.lift()
        policy = self.policy
        if error is None and policy.on_result is None and policy.breaker is None:
            return False
        return self._conclude(error)

    def _set_deadline(self) -> None:
        own = min(self._time_limit(), now() + (self.policy.attempt_timeout or math.inf))
        if own < math.inf:
            self._deadline = Deadline(own, self._task)

    def _time_limit(self) -> float:
        return self._started + (self.policy.timeout or math.inf)

    def _conclude(self, error: BaseException | None) -> bool:
        """Judge the attempt, tell the breaker, and plan the next attempt if there is to be one."""
        failed = None
        try:
            if error is not None and self._must_stop(error):
                return False
            timeout = None if error is None else self._timeout_behind(error)
            failure = timeout or self.failure_in(error, self.result)
            if failure is not None or not isinstance(error, CircuitOpenError):
                failed = failure is not None  # An inner refusal says nothing of the service.
        finally:
            if self.policy.breaker is not None:
                self.policy.breaker._settle(self._ticket, failed)
        if failure is None or self._is_cancelled():
            return False
        if self.policy.retry_exhausted or not was_given_up_on(failure):
            self._plan_retry(failure)
        if self.delay is None and timeout is not None:
            raise timeout
        return self.delay is not None

    def _is_cancelled(self) -> bool:
        return self._task is not None and self._task.cancelling() > self.cancels

    def _was_struck(self) -> bool:
        return self._deadline is not None and self._deadline.struck

    def _must_stop(self, error: BaseException) -> bool:
        """Whether `error` is a cancellation or an exit, in whatever disguise."""
        if self.misused or self._is_cancelled():
            return True
        if isinstance(error, asyncio.CancelledError | concurrent.futures.CancelledError):
            return not self._was_struck()
        return not isinstance(error, Exception) or any(
            isinstance(link, KeyboardInterrupt | SystemExit)
            for link in chain(error, stop=self._being_handled)
        )

    def _timeout_behind(self, error: BaseException) -> TimeoutError | None:
        """The error to report instead of `error`, if that came of our own interruption."""
        if not self._was_struck():
            return None
        timeout = TimeoutError(f"Attempt {self.made} of {self.name} ran out of time.")
        timeout.__cause__ = error  # Its traceback shows where the attempt was stuck.
        return timeout

    def failure_in(self, error: BaseException | None, result: object) -> Exception | None:
        """The failure, if the policy's rules call for a retry of this error or else this result."""
        on, on_result = self.policy.on, self.policy.on_result
        if error is None:
            rejected = on_result is not None and result is not _NOTHING and on_result(result)
            return RejectedResult(result) if rejected else None
        if not isinstance(error, Exception):
            return None
        if isinstance(error, RetryAfter):
            return error
        matches = isinstance(error, on) if isinstance(on, type | tuple) else on(error)
        return error if matches else None

    def _plan_retry(self, failure: Exception) -> None:
        policy = self.policy
        verdict = decide(self._standing(failure), policy.attempts, policy.backoff, draw())
        if not isinstance(verdict, Limit):
            verdict = self._shared_limit(verdict) or verdict
        elapsed = now() - self._started
        if isinstance(verdict, Limit):
            note_giving_up(failure, self.name, self.made, elapsed, verdict)
            return
        self.delay = verdict
        self._last_error = failure if policy.breaker is not None else None
        result = failure.response if isinstance(failure, RejectedResult) else None
        self._announce(RetryEvent(failure, self.made, verdict, elapsed, self.name, result))

    def _standing(self, failure: Exception) -> Standing:
        own, moment = self._time_limit(), now()
        if self._deadline is not None and self._deadline.struck:
            moment = max(moment, self._deadline.at)  # uvloop's timers can be a millisecond early.
        standing = Standing(
            failures=self.made,
            time_left=min(own, self._outer_limit) - moment,
            time_limit=Limit.TIME if own <= self._outer_limit else Limit.OUTER_TIME,
        )
        if isinstance(failure, RetryAfter):
            return standing._replace(ordered=failure.seconds)
        longest = max(LONGEST_ASKED_WAIT, self.policy.backoff.maximum, self.policy.timeout or 0)
        return standing._replace(asked=server_wait(failure), longest_asked=longest)

    def _shared_limit(self, delay: float) -> Limit | None:
        """Ask the breaker and the budget. The budget comes last, since asking it spends it."""
        breaker, budget = self.policy.breaker, self.policy.budget
        if breaker is not None and breaker._seconds_open() > delay:
            return Limit.BREAKER
        if budget is not None and not budget._take_retry():
            return Limit.BUDGET
        return None

    def _announce(self, event: RetryEvent) -> None:
        announce(event, self.policy.on_retry)

    def take_hedge(self) -> bool:
        """Count one more attempt beside the one that is running, if the limits allow it."""
        attempts, breaker, budget = self.policy.attempts, self.policy.breaker, self.policy.budget
        allowed = (
            (attempts is None or self.made < attempts)
            and (breaker is None or breaker.state == "closed")
            and (budget is None or budget._take_retry())
        )
        self.made += allowed
        return allowed
