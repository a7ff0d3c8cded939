"""Judging each attempt of a call, and planning the next."""

import asyncio
import concurrent.futures
import functools
import math
from types import FrameType, TracebackType
from typing import Any

from aioresilient._retry import clock, events
from aioresilient._retry.backoff import draw
from aioresilient._retry.breaker import OnChange, Outcome
from aioresilient._retry.call import CallState
from aioresilient._retry.chain import chain
from aioresilient._retry.classify import RetryAfter, is_breaker_refusal, is_throttling, server_wait
from aioresilient._retry.clock import now
from aioresilient._retry.deadline import Deadline
from aioresilient._retry.decision import LONGEST_ASKED_WAIT, Limit, Standing, decide
from aioresilient._retry.report import (
    RejectedResult,
    RetryEvent,
    announce,
    rejected_value,
    was_given_up_on,
)
from aioresilient.errors import CircuitOpenError

NOTHING: Any = object()


class Run(CallState):
    """One call under a policy. Each attempt is one `with run:` block.

    A block that is to be tried again has its error swallowed, and leaves the seconds to wait in
    `delay`. Otherwise `delay` is None, and an error passes through.
    """

    delay: float | None = None
    result: Any = NOTHING
    """What the attempt returned, for `on_result` to judge."""
    misused = False
    """The error is our own complaint about the function, which no rule may retry."""
    retry_event: RetryEvent | None = None
    """The retry that is planned, until `before_retry` has been told."""
    generator: FrameType | None = None
    """The frame that a block is written in, if it can yield."""
    _deadline: Deadline | None = None
    _ticket = 0
    _on_change: OnChange
    _ordered_wait: float | None = None
    """The seconds of a `RetryAfter`, raised or returned by a predicate, for the last failure."""
    _asked_until = -math.inf
    """The end of the wait that was named to a racer whose rival ran on."""

    @property
    def _is_under_test_cap(self) -> bool:
        return not clock.attempt_caps or self.made < clock.attempt_caps[-1].attempts

    def __enter__(self) -> None:
        policy = self.policy
        if policy.breaker is not None:
            self._on_change = functools.partial(events.emit_state, policy.on_event, self.event_name)
            try:
                self._ticket = policy.breaker._admit(self._on_change)
            except CircuitOpenError as refusal:
                self.release()
                raise self.refused(refusal)  # noqa: B904 (it has a cause of its own)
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
        try:
            if error is None and policy.on_result is None and policy.breaker is None:
                return False
            return self._conclude(error)
        finally:
            if self.slots:  # Only now, so that the next in the queue meets a pause.
                self.release()
            if self._last_error is not None and self.delay is None:
                self._last_error = None  # Its traceback leads back here.

    def _set_deadline(self) -> None:
        own = min(self._time_limit(), now() + (self.policy.attempt_timeout or math.inf))
        if own < math.inf:
            self._deadline = Deadline(own, self._task, self.generator)

    def _conclude(self, error: BaseException | None) -> bool:
        """Judge the attempt, tell the breaker, and plan the next attempt if there is to be one."""
        timeout = self._ordered_wait = None
        outcome: Outcome = "unknown"
        try:
            if error is not None and self._must_stop(error):
                return False
            if error is not None and self._was_struck():
                timeout = TimeoutError(f"Attempt {self.made} of {self.name} ran out of time.")
                failure: Exception | None = timeout
                outcome = "unknown" if self._was_starved() else "failure"
            else:
                failure = self.failure_in(error, self.result)
                # A named wait, such as that of an inner breaker, is not the service failing.
                if not self._share_wait(error if failure is None else failure):
                    outcome = _outcome_of(failure)
        finally:
            if self.policy.breaker is not None:
                self.policy.breaker._settle(self._ticket, outcome, self._on_change)
        if failure is None or self._is_cancelled():
            return False
        if timeout is None:
            self._remember(failure)
        if self.policy.retry_exhausted or not was_given_up_on(failure):
            self._plan_retry(failure)
        if self.delay is not None:
            return True
        # Causes are set last, or an earlier error's `Retry-After` would be obeyed a second time.
        if timeout is not None:
            raise timeout from self._last_error or error
        if isinstance(failure, RetryAfter) and failure.__cause__ is None:
            failure.__cause__ = self._last_error
        return False

    def _remember(self, failure: Exception) -> None:
        real: BaseException | None = failure
        if isinstance(failure, RetryAfter):
            real = failure.__cause__ or failure.__context__
        if not isinstance(real, RejectedResult | None) and real is not self._being_handled:
            self._last_error = real

    def _was_struck(self) -> bool:
        return self._deadline is not None and self._deadline.struck

    def _was_starved(self) -> bool:
        """Whether the timeout cut the attempt short after the queue had used a fair part of it."""
        at_the_end = self._deadline is not None and self._deadline.at >= self._time_limit()
        return at_the_end and self.queued > (self.policy.timeout or math.inf) / 10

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

    def failure_in(self, error: BaseException | None, result: object) -> Exception | None:
        """The failure, if the policy's rules call for a retry of this error or else this result."""
        on, on_result = self.policy.on, self.policy.on_result
        if error is None:
            verdict = on_result is not None and result is not NOTHING and on_result(result)
        elif not isinstance(error, Exception):
            return None
        elif isinstance(error, RetryAfter):
            verdict = error
        else:
            verdict = isinstance(error, on) if isinstance(on, type | tuple) else on(error)
        self._ordered_wait = verdict.seconds if isinstance(verdict, RetryAfter) else None
        if not verdict:
            return None
        return RejectedResult(result) if error is None else error

    def racer_failed(self, failure: Exception) -> None:
        """Keep the error and the wait of a racer that was just judged, for when its rival ends."""
        self._remember(failure)
        self._share_wait(failure)
        self._asked_until = now() + (self._named_wait(failure) or 0)

    def _named_wait(self, outcome: BaseException) -> float | None:
        return server_wait(outcome) if self._ordered_wait is None else self._ordered_wait

    def _share_wait(self, outcome: BaseException | None) -> bool:
        """Pause the limit for the wait that the outcome just judged names. False if it has none."""
        limit = self.policy.limit
        if outcome is None or (limit is None and self.policy.breaker is None):
            return False
        seconds = self._named_wait(outcome)
        if limit is not None and not is_breaker_refusal(outcome):
            limit._pause(seconds, self._longest_asked)
        # A server that asks for no wait at all is failing like any other.
        return bool(seconds) or self._ordered_wait is not None or is_breaker_refusal(outcome)

    @property
    def _longest_asked(self) -> float:
        return max(LONGEST_ASKED_WAIT, self.policy.backoff.maximum, self.policy.timeout or 0)

    def _plan_retry(self, failure: Exception) -> None:
        policy = self.policy
        verdict = decide(self._standing(failure), policy.attempts, policy.backoff, draw())
        if not isinstance(verdict, Limit):
            verdict = self._shared_limit(verdict) or verdict
        if isinstance(verdict, Limit):
            self._give_up(failure, verdict)
            return
        self.delay, result = verdict, rejected_value(failure)
        event = RetryEvent(failure, self.made, verdict, now() - self._started, self.name, result)
        self.retry_event = None if policy.before_retry is None else event
        self._announce(event)
        self.emit("retry", delay=verdict, error=failure, result=result)

    def _standing(self, failure: Exception) -> Standing:
        own, moment = self._time_limit(), now()
        if self._deadline is not None and self._deadline.struck:
            moment = max(moment, self._deadline.at)  # uvloop's timers can be a millisecond early.
        standing = Standing(
            failures=self.made,
            time_left=min(own, self._outer_limit) - moment,
            time_limit=Limit.TIME if own <= self._outer_limit else Limit.OUTER_TIME,
        )
        wait = max(self._named_wait(failure) or 0.0, self._asked_until - moment)
        if self._ordered_wait is not None:
            return standing._replace(ordered=wait)
        return standing._replace(asked=wait, longest_asked=self._longest_asked)

    def _shared_limit(self, delay: float) -> Limit | None:
        """Ask the breaker and the budget. The budget comes last, since asking it spends it."""
        breaker, budget = self.policy.breaker, self.policy.budget
        if not self._is_under_test_cap:
            return Limit.ATTEMPTS
        if breaker is not None and breaker._seconds_open() > delay:
            return Limit.BREAKER
        if budget is not None and not budget._take_retry():
            return Limit.BUDGET
        return None

    def _announce(self, event: RetryEvent) -> None:
        announce(event, self.policy.on_retry)

    def may_hedge(self) -> bool:
        attempts, breaker = self.policy.attempts, self.policy.breaker
        return (
            (attempts is None or self.made < attempts)
            and self._is_under_test_cap
            and (breaker is None or breaker.state == "closed")
        )

    def take_hedge(self) -> bool:
        """Count one more attempt beside the one that is running, if the limits allow it."""
        budget = self.policy.budget
        if not self.may_hedge() or (budget is not None and not budget._take_retry()):
            return False
        self.made += 1
        self.emit("hedge")
        return True


def _outcome_of(failure: Exception | None) -> Outcome:
    if failure is None:
        return "success"
    return "throttled" if is_throttling(failure) else "failure"
