"""A circuit breaker.

Every attempt that is admitted gets a ticket, and hands it back exactly once, with its outcome.
Opening or closing voids all tickets, so the late outcome of an attempt from before is ignored.
While open, the only valid ticket is the probe's.
"""

import math
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal, TypeAlias

from aioresilient._retry import checks, clock, guard
from aioresilient._retry.events import State
from aioresilient._retry.failure_rules import SERVING_FOR, ConsecutiveFailures, Ended, FailureRate
from aioresilient.errors import CircuitOpenError

OnChange: TypeAlias = Callable[[State], None]
Outcome: TypeAlias = Literal["success", "failure", "throttled", "unknown"]


class CircuitBreaker:
    """Stops calling a service that keeps failing.

    While it is open, calls raise `CircuitOpenError` at once. `reset_after` seconds later it lets
    one attempt through, whose outcome closes or reopens it. Only what the policy would retry is a
    failure. A cancelled attempt counts neither way, nor does a reply that names a wait, or a 429
    while other calls are being served. It is safe across tasks and threads.

    There are two rules for opening. A bare breaker has both; give options of one, and only that
    one applies.

    Args:
        failures: Open after this many failures in a row, in the order of their starts (5).
        failure_rate: Open when this share of the attempts in the window has failed (0.5).
        min_calls: The fewest outcomes from which a rate is judged (20).
        window: The seconds over which the rate is taken (10).
        reset_after: Seconds from opening until the probe.
    """

    _served_at = -math.inf

    def __init__(
        self,
        *,
        failures: int | None = None,
        failure_rate: float | None = None,
        min_calls: int | None = None,
        window: float | timedelta | None = None,
        reset_after: float | timedelta = 30.0,
    ) -> None:
        by_rate = (failure_rate, min_calls, window) != (None, None, None)
        self._rules: list[ConsecutiveFailures | FailureRate] = []
        if failures is not None or not by_rate:
            self._rules.append(_consecutive(5 if failures is None else failures))
        if failures is None or by_rate:
            self._rules.append(_rate(failure_rate, min_calls, window))
        self._reset_after = checks.as_seconds("reset_after", reset_after)
        self._tickets = 0
        self._running: dict[int, float] = {}
        self._open_until: float | None = None
        self._prober: int | None = None  # A process id: a forked child has no probe in flight.
        self._was_probed = False
        self._on_reset: OnChange | None = None

    def __repr__(self) -> str:
        rules = ", ".join(
            f"failures={rule.threshold}"
            if isinstance(rule, ConsecutiveFailures)
            else f"failure_rate={rule.rate}, min_calls={rule.min_calls}, window={rule.window}"
            for rule in self._rules
        )
        return f"CircuitBreaker({rules}, reset_after={self._reset_after})"

    def __getstate__(self) -> dict[str, Any]:
        idle = {"_prober": None, "_on_reset": None, "_served_at": -math.inf}
        return vars(self) | idle | {"_running": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rules" in state:
            vars(self).update(state)
            return
        # Pickled when a count of failures in a row was the only rule.
        threshold = state["_threshold"]
        CircuitBreaker.__init__(self, failures=threshold, reset_after=state["_reset_after"])
        self._tickets, self._open_until = state["_failures"], state["_open_until"]
        self._rules = [ConsecutiveFailures(threshold, range(1, self._tickets + 1))]

    @property
    def state(self) -> State:
        """Half-open means that a probe is under way, or that the next call will be one."""
        until = self._open_until
        if until is None:
            return "closed"
        return "open" if clock.monotonic() < until else "half-open"

    def reset(self) -> None:
        """Close the circuit, and forget all failures."""
        with guard.lock:
            on_reset = self._on_reset
            self._change(None, None)
        if on_reset is not None:
            on_reset("closed")

    def _seconds_open(self) -> float:
        until = self._open_until
        return 0.0 if until is None else max(0.0, until - clock.monotonic())

    def _refuse_if_open(self) -> None:
        if self._open_until is None:
            return
        if (left := self._seconds_open()) or self._prober == os.getpid():
            when = f"in {left:.3g} s" if left else "once the call that is probing it has ended"
            error = CircuitOpenError(
                f"The circuit is open after repeated failures; try again {when}."
            )
            error.retry_after = left
            raise error

    def _admit(self, on_change: OnChange) -> int:
        first_probe = False
        with guard.lock:
            if self._open_until is not None:
                self._refuse_if_open()
                self._prober = os.getpid()
                first_probe, self._was_probed = not self._was_probed, True
            ticket = self._tickets = self._tickets + 1
            self._running[ticket] = clock.monotonic()
        if first_probe:
            on_change("half-open")
        return ticket

    def _settle(self, ticket: int, outcome: Outcome, on_change: OnChange) -> None:
        """Take a ticket back."""
        with guard.lock:
            if (started := self._running.pop(ticket, None)) is None:
                return
            self._prober = None
            now = clock.monotonic()
            if outcome == "unknown" or (outcome == "throttled" and self._is_serving(ticket, now)):
                return
            if not (failed := outcome != "success"):
                self._served_at = now
            if self._open_until is None:
                ended = Ended(ticket, failed, started, now)
                if not any(rule.record(ended, self._running) for rule in self._rules):
                    return
                failed = True
            if failed:
                self._change(now + self._reset_after, on_change)
            else:
                self._change(None, None)
        on_change("open" if failed else "closed")

    def _is_serving(self, ticket: int, now: float) -> bool:
        """Whether other calls may have used the quota: a recent one, or one that started before."""
        return now - self._served_at < SERVING_FOR or next(iter(self._running), ticket) < ticket

    def _change(self, open_until: float | None, on_reset: OnChange | None) -> None:
        """A reset belongs to no call, so the policy that opened the circuit hears of it."""
        self._open_until, self._on_reset = open_until, on_reset
        self._prober, self._was_probed = None, False
        self._running.clear()
        for rule in self._rules:
            rule.clear()


def _consecutive(failures: int) -> ConsecutiveFailures:
    checks.check_count("failures", failures)
    return ConsecutiveFailures(failures)


def _rate(
    share: float | None, min_calls: int | None, window: float | timedelta | None
) -> FailureRate:
    share = 0.5 if share is None else share
    min_calls = 20 if min_calls is None else min_calls
    checks.check_positive("failure_rate", share, most=1)
    checks.check_count("min_calls", min_calls)
    return FailureRate(
        share, min_calls, checks.as_period("window", 10 if window is None else window)
    )
