"""The attempts at one request: queue for a slot, try, tell the limiter, and ask the retry policy.

Every request of the engine goes through `RequestRetry.run`, be it for a range, a small file or a
page of a listing.
"""

import math
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from aioresilient._model.failures import RestartError, TransientError
from aioresilient._model.record import record
from aioresilient._model.refusals import is_unexplained
from aioresilient._model.settings import Timeouts
from aioresilient._progress.counters import Counters
from aioresilient._progress.log import describe, log_retry, logger
from aioresilient._requests.host import Host, Slot, SlotOwner
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._requests.rationing import RationedError, RefusalHistory
from aioresilient._retry import (
    Retry,
    Retryable,
    RetryEvent,
    call_while_progressing,
    is_transient,
)
from aioresilient._retry.decision import LONGEST_ASKED_WAIT
from aioresilient._tasks.caller import current_caller
from aioresilient.errors import (
    AccessDeniedError,
    CircuitOpenError,
    IntegrityError,
    NotFoundError,
    UnavailableError,
)

T = TypeVar("T")

LONGEST_READ_TIMEOUT = 60.0
_FIRST_BYTE_GROWTH = 8
_REFUSALS = (AccessDeniedError, NotFoundError, IntegrityError)
"""The last is for a web page in place of the file."""


@record
class RequestLimits:
    """What all requests of one engine are subject to."""

    limiter: ConnectionLimiter
    policy: Retry
    restart_policy: Retry
    """The same policy, for starting again what consists of such requests."""
    timeouts: Timeouts
    is_reachable: Callable[[str], bool]
    """Whether a host has ever accepted a connection."""


class RequestRetry(Retryable):
    def __init__(
        self,
        limits: RequestLimits,
        host: Host,
        owner: SlotOwner,
        counters: Counters,
        name: str,
        *,
        give_up_after: float | None = None,
    ) -> None:
        """`give_up_after` is for a caller that can fail over: no wait is much longer."""
        self.name = name
        self._limits = limits
        self._host = host
        self._owner = owner
        self._counters = counters
        self._give_up_after = give_up_after or math.inf
        self._slot: Slot | None = None
        self._has_failed = False
        self._refusals = RefusalHistory()
        self._refused_beside = math.inf
        """The fewest other requests that were open to the host when it refused this one."""
        self._turns_awaited = 0
        """Refusals while the host was serving another file of the same caller."""

    async def run(self, request: Callable[[Slot], Awaitable[T]]) -> T | None:
        """`request` makes one try. The result is None if `ready` has called the attempts off."""

        async def attempt() -> T:
            assert self._slot is not None
            try:
                result = await request(self._slot)
            except Exception as error:
                if self._is_doubtful(error) and self._may_be_rationed(self._slot):
                    self._note_failure(rationed := RationedError(error))
                    raise rationed from None
                if self._is_request_failure(error):
                    self._note_failure(error)
                raise
            finally:
                self._release()
            self._refusals.note_success(self._host)
            return result

        try:
            return await call_while_progressing(self._limits.policy, attempt, self)
        except RationedError as error:
            raise error.refusal from None
        except Exception as error:
            if self._is_request_failure(error) or isinstance(error, CircuitOpenError):
                raise self._unavailable(error) from error
            raise
        finally:
            self._release()

    def read_timeout(self, exceeded: float) -> float:
        """How long to wait for a byte, after a wait of `exceeded` seconds was not enough."""
        wait = max(2 * exceeded, 3 * self._host.latency)
        longest = LONGEST_READ_TIMEOUT
        if self._reachable and not self._file_served:
            # It may be making or fetching the file, and start all over for each request.
            wait, longest = max(wait, _FIRST_BYTE_GROWTH * exceeded), LONGEST_ASKED_WAIT
        if exceeded:  # One last try that fills the time is better than one that overruns it.
            left = self.time_cap - exceeded
            wait = min(wait, left) if self._reachable or left == math.inf else left
        wait = max(self._limits.timeouts.read, min(wait, longest))
        policy = self._limits.policy
        return min(policy.attempt_timeout or wait, policy.timeout or math.inf)

    @property
    def _file_served(self) -> bool:
        """Whether any request has got bytes of this file from this host."""
        return self.own_progress > 0

    # What the retry asks.

    @property
    def shared_progress(self) -> int:
        return self._counters.moved + self._turns_awaited

    @property
    def time_cap(self) -> float:
        first_reply = math.inf if self._reachable else self._limits.timeouts.first_reply
        return min(first_reply, self._give_up_after)

    def handles(self, error: Exception) -> bool:
        return self._is_request_failure(error) and not self._asks_too_much(error)

    async def ready(self) -> bool:
        return await self._acquire(can_fail_over=False)

    def retrying(self, event: RetryEvent) -> None:
        log_retry(self.name, event.error, event.delay)
        if event.delay and not self._counters.waiting:
            self._counters.wait(f"waiting to try again: {describe(event.error)}", event.delay)

    # The slot.

    async def _acquire(self, *, can_fail_over: bool) -> bool:
        """Queue for the host. One who can fail over gives up when the host fails another request.

        Queueing is no lack of progress, unless all of the engine's transfers stand still.
        """
        limiter, host = self._limits.limiter, self._host
        while True:
            since, moved = monotonic(), limiter.moved
            if host.paused_until > since:
                self._show_pause()
            self._slot = await limiter.acquire(
                host, self._owner, urgent=self._has_failed, can_fail_over=can_fail_over
            )
            now = monotonic()
            if limiter.moved != moved or host.paused_until > since:
                self.queued += now - since
            if host.paused_until > now:  # Since the slot was granted.
                self._release()
            if self._slot is not None or can_fail_over:
                return self._slot is not None

    def _release(self) -> None:
        if self._slot is not None:
            self._limits.limiter.release(self._slot)
            self._slot = None

    # Failures.

    def _is_request_failure(self, error: Exception) -> bool:
        return not isinstance(error, RestartError) and is_transient(error)

    def _is_doubtful(self, error: Exception) -> bool:
        """Once a host has served bytes of a file, no reason for refusing it is taken on trust."""
        return is_unexplained(error) or (isinstance(error, _REFUSALS) and self._file_served)

    def _may_be_rationed(self, slot: Slot) -> bool:
        return self._refusals.in_doubt(slot, file_served=self._file_served)

    def _note_failure(self, error: Exception) -> None:
        """Tell the limiter what the failure says about the host."""
        host, now = self._host, monotonic()
        self._has_failed = True
        self._counters.retries += 1
        if isinstance(error, TransientError) and error.pushback:
            self._note_refusal(now)
        pause = _asked(error) if _asked(error) <= LONGEST_ASKED_WAIT else 0.0
        if pause and host.paused_until <= now:
            logger.warning("%s asks for a pause of %.0f s", host.name, pause)
        self._limits.limiter.note_failure(host, pause)
        if pause:
            self._show_pause()

    def _note_refusal(self, now: float) -> None:
        host, caller = self._host, current_caller.get()
        host.answered = True
        # Only news lowers the cap, or one file that is always refused would slow all others.
        if (others := len(host.slots) - 1) < self._refused_beside:
            self._refused_beside = others
            host.adaptive_limit.note_refusal(now, others)
        if self._give_up_after == math.inf:  # Or else another mirror is the quicker remedy.
            self._turns_awaited += any(
                slot.received and slot.caller is caller and slot.owner is not self._owner
                for slot in host.slots
            )

    def _show_pause(self) -> None:
        left = self._host.paused_until - monotonic()
        self._counters.wait(f"waiting out a rate limit of {self._host.name}", left)

    @property
    def _reachable(self) -> bool:
        return self._host.answered or self._limits.is_reachable(self._host.name)

    def _asks_too_much(self, error: Exception) -> bool:
        return _asked(error) > min(self._give_up_after, LONGEST_ASKED_WAIT)

    def _unavailable(self, error: Exception) -> UnavailableError:
        advice, name, reason = "run again later, which resumes", self.name, describe(error)
        if self._asks_too_much(error):
            advice = f"it asks for a wait of {_asked(error):,.0f} s, so run again then"
        elif not self._reachable:
            reason, _, advice = reason.partition("; ")
            advice = advice or "it never answered, so check the address, the network and any proxy"
        if reason.startswith(f"{name} "):
            reason = f", which{reason.removeprefix(name)}"
        else:
            reason = f" ({reason.removeprefix(f'{name}: ')})"
        return UnavailableError(f"gave up on {name}{reason}; {advice}")


def _asked(error: Exception) -> float:
    return (isinstance(error, TransientError) and error.retry_after) or 0.0
