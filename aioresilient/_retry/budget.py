"""A limit on retries that many calls share."""

from collections import deque
from dataclasses import dataclass

from aioresilient._retry import clock, guard
from aioresilient._retry.checks import check_number

_WINDOW = 10


@dataclass(slots=True, eq=False, repr=False)
class _Second:
    """What was counted in one second."""

    start: int
    calls: int = 0
    retries: int = 0


class RetryBudget:
    """Keeps retries to a share of the calls, so that an outage does not multiply the load.

    Over the last ten seconds, it allows `ratio` retries for each call, plus `min_per_second` for
    each second, so that a quiet client can still retry. Share one among the policies that call the
    same service. It is safe across tasks and threads.
    """

    def __init__(self, *, ratio: float = 0.1, min_per_second: float = 1.0) -> None:
        check_number("ratio", ratio)
        check_number("min_per_second", min_per_second)
        self._ratio = ratio
        self._min_per_second = min_per_second
        self._seconds: deque[_Second] = deque(maxlen=_WINDOW)

    def __repr__(self) -> str:
        return f"RetryBudget(ratio={self._ratio}, min_per_second={self._min_per_second})"

    def _count_call(self) -> None:
        with guard.lock:
            self._this_second().calls += 1

    def _take_retry(self) -> bool:
        with guard.lock:
            current = self._this_second()
            recent = [past for past in self._seconds if 0 <= current.start - past.start < _WINDOW]
            earned = self._ratio * sum(past.calls for past in recent)
            if sum(past.retries for past in recent) + 1 > earned + self._min_per_second * _WINDOW:
                return False
            current.retries += 1
            return True

    def _this_second(self) -> _Second:
        start = int(clock.monotonic())
        if not self._seconds or self._seconds[-1].start != start:
            self._seconds.append(_Second(start))
        return self._seconds[-1]
