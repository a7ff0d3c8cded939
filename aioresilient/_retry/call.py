"""The state of one retried call. Policies hold none, so any number of tasks can share one."""

import asyncio
import math
import sys
from typing import Any

from aioresilient._retry import deadline, events
from aioresilient._retry.checks import name_of
from aioresilient._retry.clock import now
from aioresilient._retry.decision import Limit
from aioresilient._retry.options import PolicyFields
from aioresilient._retry.report import REASONS, note_giving_up, rejected_value
from aioresilient.errors import CircuitOpenError


class CallState:
    """What lasts from one attempt to the next: the name, the time limit, and what has happened."""

    # Defaults stand on the class, so that a call that succeeds at once sets next to nothing.
    made = 0
    cancels = 0
    """The task's count of cancels at the start. It is not 0 in clean-up after a cancel, nor, before
    Python 3.13, after a `TaskGroup` has failed. Only a rise means that this call is cancelled."""
    slots = 0
    """Slots of the policy's limit that the attempt and its hedge hold. Its end frees them."""
    queued = 0.0
    """Seconds in all that were spent in the limit's queue."""
    _last_error: BaseException | None = None
    """The last error of the function's own: no timeout of ours, `RetryAfter` or stand-in."""

    def __init__(
        self, policy: PolicyFields, function: object, task: asyncio.Task[Any] | None
    ) -> None:
        self.policy = policy
        self._function = function
        self._task = task
        self._started = now()
        self._being_handled = sys.exception()
        if task is not None:
            self.cancels = task.cancelling()

    @property
    def name(self) -> str:
        return self.policy.name or ("block" if self._function is None else name_of(self._function))

    @property
    def event_name(self) -> str:
        """The name in a `PolicyEvent`. Metrics are labelled with it, so there must be few."""
        return self.name

    @property
    def time_left(self) -> float:
        """Seconds until the timeout, ours or an outer policy's. Read it between attempts."""
        return min(self._time_limit(), self._outer_limit) - now()

    @property
    def _outer_limit(self) -> float:
        """When the policies around this one end. Read it between attempts, with our own lifted."""
        outer = deadline.current.get()
        blocking_since = self._started if self._task is None else math.inf
        return math.inf if outer is None else outer.binds_until(blocking_since)

    def _time_limit(self) -> float:
        return self._started + (self.policy.timeout or math.inf)

    def _is_cancelled(self) -> bool:
        return self._task is not None and self._task.cancelling() > self.cancels

    def release(self, keep: int = 0) -> None:
        while self.slots > keep and self.policy.limit is not None:
            self.slots -= 1
            self.policy.limit._release()

    def emit(self, kind: events.Kind, **details: Any) -> None:
        on_event, elapsed = self.policy.on_event, now() - self._started
        events.emit(on_event, self.event_name, kind, attempt=self.made, elapsed=elapsed, **details)

    def _give_up(self, failure: Exception, limit: Limit) -> None:
        note_giving_up(failure, self.name, self.made, now() - self._started, limit)
        self.emit("give_up", error=failure, result=rejected_value(failure), reason=REASONS[limit])

    def refused(self, refusal: CircuitOpenError) -> CircuitOpenError:
        """End the call with the breaker's refusal."""
        refusal.__cause__ = self._last_error
        self.emit("give_up", error=refusal, reason="breaker")
        return refusal

    def out_of_time(self, where: str) -> TimeoutError:
        """End the call, since the timeout has passed between two attempts."""
        timeout = TimeoutError(f"{self.name} ran out of time {where}.")
        timeout.__cause__ = self._last_error
        own = self._time_limit() <= self._outer_limit
        self._give_up(timeout, Limit.TIME if own else Limit.OUTER_TIME)
        return timeout
