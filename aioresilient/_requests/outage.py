"""Telling an endpoint that is down from a request that waits in our own queue."""

import contextlib
from collections import deque
from collections.abc import Iterator
from time import monotonic

from aioresilient._tasks.notifier import Notifier

_REMEMBERED_FOR = 30.0
_WAIT_IN_OUTAGE = 0.2


class EndpointHealth:
    def __init__(self) -> None:
        self._latencies: deque[float] = deque(maxlen=8)
        self._down_until = 0.0

    @property
    def latency(self) -> float:
        """The best of late: a busy event loop or a long page is no sign of a slow endpoint."""
        return min(self._latencies, default=0.0)

    @property
    def is_down(self) -> bool:
        return monotonic() < self._down_until

    def note_down(self) -> None:
        self._down_until = monotonic() + _REMEMBERED_FOR

    def note_reply(self, latency: float) -> None:
        self._latencies.append(latency)
        self._down_until = 0.0


class OutageTimer:
    """The time for which some requests have had no reply. It stands still while all are queued."""

    def __init__(self, health: EndpointHealth) -> None:
        self._health = health
        self._changed = Notifier()
        self._running = 0
        self._total = 0.0
        self._read_at = monotonic()
        self._replied_at = 0.0
        self._failures = 0
        self._failing = False

    def running(self) -> contextlib.AbstractContextManager[None]:
        return self._counting(1)

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """Inside `running`."""
        return self._counting(-1)

    def note_reply(self, latency: float) -> None:
        self._replied_at, self._failing = self._read(), False
        self._health.note_reply(latency)

    def note_failure(self) -> None:
        self._failures += 1
        self._failing = True
        self._changed.notify()

    async def failing(self) -> None:
        """Return once a request has failed since the last reply, and is not merely slow."""
        while not self._failing:
            await self._changed.wait()

    async def expired(self, seconds: float) -> None:
        """Return after `seconds` with no reply. In a known outage, one more failure is enough."""
        health, start, failures = self._health, self._read(), self._failures
        while (waited := self._read() - max(start, self._replied_at)) < seconds:
            limit = _WAIT_IN_OUTAGE + 3 * health.latency if health.is_down else seconds
            if health.is_down and self._failures > failures:
                break
            if waited >= limit:
                return  # So short a silence does not prolong the outage.
            await self._changed.wait(min(limit, seconds) - waited if self._running else None)
        health.note_down()

    def _read(self) -> float:
        now = monotonic()
        self._total += now - self._read_at if self._running else 0.0
        self._read_at = now
        return self._total

    @contextlib.contextmanager
    def _counting(self, step: int) -> Iterator[None]:
        self._add(step)
        try:
            yield
        finally:
            self._add(-step)

    def _add(self, step: int) -> None:
        self._read()
        self._running += step
        self._changed.notify()
