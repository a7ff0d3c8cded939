"""The one decision: after a failure that may be retried, wait how long, or stop why?

It has no clock, randomness or I/O. What it returns holds to these rules:

- No more than `attempts` calls are made.
- A wait that was asked for is never shortened. If it cannot be honoured, the retries end.
- No wait of our own choosing ends after the time limit.
"""

import math
from enum import Enum
from typing import NamedTuple

from aioresilient._retry.backoff import Backoff, wait_after

LONGEST_ASKED_WAIT = 600.0


class Limit(Enum):
    """What ended the retries."""

    ATTEMPTS = "no attempts are left"
    TIME = "the timeout leaves no time for another"
    OUTER_TIME = "the timeout of an outer policy leaves no time for another"
    NO_PROGRESS = "there was no progress within the timeout"
    ASKED_WAIT = "the server asked for too long a wait"
    BUDGET = "the retry budget is spent"
    BREAKER = "the circuit breaker is open"


class Standing(NamedTuple):
    """Where a call stands after a failure."""

    failures: int
    """Attempts that have failed in a row. None has, if the last one made progress."""
    time_left: float
    time_limit: Limit
    """The limit that `time_left` runs up to."""
    asked: float | None = None
    """The wait that the server asked for."""
    longest_asked: float = math.inf
    ordered: float | None = None
    """The wait that the function itself gave, with `RetryAfter`."""
    forgiven: int = 0
    """How many of the failures lengthen the backoff, but do not count against `attempts`."""


def decide(
    standing: Standing, attempts: int | None, backoff: Backoff, chance: float
) -> float | Limit:
    """The seconds to wait before the next attempt, or the limit that forbids one."""
    if attempts is not None and standing.failures - standing.forgiven >= attempts:
        return Limit.ATTEMPTS
    if standing.time_left <= 0:
        return standing.time_limit
    if standing.ordered is not None:
        wait = standing.ordered
    elif standing.asked:  # "Retry-After: 0" gets the backoff, or we would hammer the server.
        if standing.asked > standing.longest_asked:
            return Limit.ASKED_WAIT
        # All its clients were told the same time, so spread out a little behind it.
        wait = standing.asked + chance * min(standing.asked / 10, 1.0)
    else:
        wait = wait_after(standing.failures, backoff, chance)
    if standing.time_limit is Limit.NO_PROGRESS:
        # This limit interrupts nothing, so a last attempt just as it ends is still of use.
        return wait if standing.asked else min(wait, standing.time_left)
    return wait if wait < standing.time_left else standing.time_limit
