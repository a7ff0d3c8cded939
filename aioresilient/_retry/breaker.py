"""A circuit breaker.

Every attempt that is admitted gets a ticket, and hands it back exactly once, with its outcome.
A ticket is the number of times that the circuit has opened or closed, so the late outcome of an
attempt from before such a change is ignored. While open, the only valid ticket is the probe's.
"""

import os
from typing import Literal

from aioresilient._retry import clock, guard
from aioresilient._retry.checks import check_count, check_number
from aioresilient.errors import CircuitOpenError


class CircuitBreaker:
    """Stops calling a service that keeps failing.

    After `failures` failed attempts in a row it opens, and calls raise `CircuitOpenError` at once.
    `reset_after` seconds later it lets one attempt through, whose outcome closes or reopens it.
    Only what the policy would retry is a failure, and a cancelled attempt counts neither way. It is
    safe across tasks and threads.
    """

    def __init__(self, *, failures: int = 5, reset_after: float = 30.0) -> None:
        check_count("failures", failures)
        check_number("reset_after", reset_after)
        self._threshold = failures
        self._reset_after = reset_after
        self._failures = 0
        self._changes = 0
        self._open_until: float | None = None
        self._prober: int | None = None  # A process id: a forked child has no probe in flight.

    def __repr__(self) -> str:
        return f"CircuitBreaker(failures={self._threshold}, reset_after={self._reset_after})"

    @property
    def state(self) -> Literal["closed", "open", "half-open"]:
        """Half-open means that a probe is under way, or that the next call will be one."""
        until = self._open_until
        if until is None:
            return "closed"
        return "open" if clock.monotonic() < until else "half-open"

    def _seconds_open(self) -> float:
        until = self._open_until
        return 0.0 if until is None else max(0.0, until - clock.monotonic())

    def _admit(self) -> int:
        with guard.lock:
            if self._open_until is None:
                return self._changes
            left = self._seconds_open()
            if not left and self._prober != os.getpid():
                self._prober = os.getpid()
                return self._changes
        when = f"in {left:.3g} s" if left else "once the call that is probing it has ended"
        raise CircuitOpenError(f"The circuit is open after repeated failures; try again {when}.")

    def _settle(self, ticket: int, failed: bool | None) -> None:
        """Take a ticket back. `failed` is None for an attempt that says nothing of the service."""
        with guard.lock:
            if ticket != self._changes:
                return
            self._prober = None
            if failed is None:
                return
            self._failures = self._failures + 1 if failed else 0
            if self._failures >= self._threshold:
                self._open_until = clock.monotonic() + self._reset_after
                self._changes += 1
            elif self._open_until is not None:
                self._open_until = None
                self._changes += 1
