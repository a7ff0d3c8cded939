"""The two reasons for a breaker to open. They have no clock or lock.

Outcomes do not arrive in the order of the calls: quick failures come before the slow successes of
the same burst, and timeouts after them. So both rules weigh the attempts that are still running,
given as a dict from ticket to start time. Tickets count up in the order of the starts.
"""

import math
from bisect import bisect, insort
from collections import deque
from collections.abc import Iterable
from itertools import islice, pairwise, takewhile

SERVING_FOR = 10.0
"""Seconds after a success during which a service counts as up."""
_BUCKETS = 100


class ConsecutiveFailures:
    """Enough attempts in a row have failed, and none that started after them has succeeded."""

    def __init__(self, threshold: int, failed: Iterable[int] = ()) -> None:
        self.threshold = threshold
        self._failed = sorted(failed)
        self._last_success = 0
        self._served_at = -math.inf

    def record(self, ticket: int, failed: bool, running: dict[int, float], now: float) -> bool:
        """Count an outcome, and say whether the circuit should open."""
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


class _Bucket:
    def __init__(self, start: float) -> None:
        self.start = start
        self.calls = self.failures = 0


class FailureRate:
    """Too large a share of the attempts in the window has failed, even if the rest succeed."""

    def __init__(self, rate: float, min_calls: int, window: float) -> None:
        self.rate = rate
        self.min_calls = min_calls
        self.window = window
        self._buckets: deque[_Bucket] = deque()
        self._calls = self._failures = 0

    def record(self, ticket: int, failed: bool, running: dict[int, float], now: float) -> bool:
        """Count an outcome, and say whether the circuit should open."""
        buckets, since = self._buckets, now - self.window
        if not buckets or now - buckets[-1].start >= self.window / _BUCKETS:
            buckets.append(_Bucket(now))
        while buckets[0].start < since:
            expired = buckets.popleft()
            self._calls -= expired.calls
            self._failures -= expired.failures
        buckets[-1].calls += 1
        buckets[-1].failures += failed
        self._calls += 1
        self._failures += failed
        if self._calls < self.min_calls or self._failures / self._calls < self.rate:
            return False
        undecided = sum(started >= since for started in running.values())
        return self._failures / (self._calls + undecided) >= self.rate

    def clear(self) -> None:
        self._buckets.clear()
        self._calls = self._failures = 0
