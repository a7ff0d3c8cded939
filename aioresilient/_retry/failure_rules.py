"""The two reasons for a breaker to open. They have no clock or lock.

Outcomes do not arrive in the order of the calls: quick failures come before the slow successes of
the same burst, and timeouts after them. So both rules weigh the attempts that are still running,
given as a dict from ticket to start time. Tickets count up in the order of the starts.
"""

import math
from bisect import bisect, insort
from collections import Counter
from collections.abc import Iterable
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

SERVING_FOR = 10.0
"""Seconds after a success during which a service counts as up."""
_BUCKETS = 100
"""In one window."""
_BUCKETS_KEPT = 5 * _BUCKETS


class Ended(NamedTuple):
    """An attempt that has succeeded or failed."""

    ticket: int
    failed: bool
    started: float
    at: float


class ConsecutiveFailures:
    """Enough attempts in a row have failed, and none that started after them has succeeded."""

    def __init__(self, threshold: int, failed: Iterable[int] = ()) -> None:
        self.threshold = threshold
        self._failed = sorted(failed)
        self._last_success = 0
        self._served_at = -math.inf

    def record(self, ended: Ended, running: dict[int, float]) -> bool:
        """Count an outcome, and say whether the circuit should open."""
        ticket, failed, _, now = ended
        if ticket < self._last_success:
            return False
        row = self._failed
        if not failed:
            self._last_success, self._served_at = ticket, now
            del row[: bisect(row, ticket)]
            return False
        insort(row, ticket)
        if len(row) < self.threshold:
            return False
        # Any attempt that started since may still succeed, but a few that hang must not hold it up.
        since = takewhile(lambda other: other > row[0], reversed(running))
        undecided = list(islice(since, len(row)))
        if len(undecided) == len(row):
            return False
        if now - self._served_at >= SERVING_FOR:
            return True
        # While the service is up they are likely to succeed, so each one breaks the row.
        breaks = [len(row), *(bisect(row, other) for other in undecided), 0]
        return any(end - start >= self.threshold for end, start in pairwise(breaks))

    def clear(self) -> None:
        self._failed.clear()


class FailureRate:
    """Too large a share of the attempts in the window has failed, even if the rest succeed.

    An outcome is filed under the start of its attempt, and the window reaches back from there. So
    a timeout is weighed against the calls that began with it, however long ago those ended.
    """

    def __init__(self, rate: float, min_calls: int, window: float) -> None:
        self.rate = rate
        self.min_calls = min_calls
        self.window = window
        self._calls: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._lacks_only_calls = False

    def record(self, ended: Ended, running: dict[int, float]) -> bool:
        """Count an outcome, and say whether the circuit should open."""
        bucket = self._bucket(ended.started)
        if len(self._calls) > _BUCKETS_KEPT:
            oldest = min(self._calls)
            del self._calls[oldest], self._failures[oldest]
        self._calls[bucket] += 1
        if ended.failed:
            self._failures[bucket] += 1
        elif not self._lacks_only_calls:
            return False
        first = bucket - _BUCKETS
        calls, failures = _sum_from(first, self._calls), _sum_from(first, self._failures)
        too_many = failures / calls >= self.rate
        self._lacks_only_calls = too_many and calls < self.min_calls
        if not too_many or calls < self.min_calls:
            return False
        # Those that started well after the last failure may yet time out as it did.
        last = max(self._failures) + 1
        undecided = sum(first <= self._bucket(started) <= last for started in running.values())
        return failures / (calls + undecided) >= self.rate

    def _bucket(self, moment: float) -> int:
        return int(moment / self.window * _BUCKETS)

    def clear(self) -> None:
        self._calls.clear()
        self._failures.clear()


def _sum_from(first: int, counts: Counter[int]) -> int:
    return sum(count for bucket, count in counts.items() if bucket >= first)
