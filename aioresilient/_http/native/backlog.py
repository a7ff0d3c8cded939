"""Noticing that our idle connections keep our new ones waiting.

A server with a few workers gives each to one connection for as long as that stays open. Any more
connections wait in its backlog, with no sign of it but that their first reply is late.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from time import monotonic

_CHECK_EVERY = 0.02
_LEAST_WAIT = 0.05
_ASSUMED_QUICKEST = 0.25
"""Until an origin has replied at all."""


class BacklogWatch:
    def __init__(self, on_late: Callable[[str], None]) -> None:
        """`on_late` gets an origin, repeatedly, for as long as a first reply from it is late."""
        self._on_late = on_late
        self._waiting: defaultdict[str, dict[object, float]] = defaultdict(dict)
        self._quickest: dict[str, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def first_request(self, origin: str) -> Iterator[None]:
        """Around the opening of a connection, and the wait for its first reply."""
        key, since = object(), monotonic()
        self._waiting[origin][key] = since
        if self._timer is None:
            self._schedule()
        try:
            yield
            took = monotonic() - since
            self._quickest[origin] = min(took, self._quickest.get(origin, took))
        finally:
            del self._waiting[origin][key]
            if not self._waiting[origin]:
                del self._waiting[origin]

    def _schedule(self) -> None:
        due = monotonic() + _CHECK_EVERY
        self._timer = asyncio.get_running_loop().call_later(_CHECK_EVERY, self._check, due)

    def _check(self, due: float) -> None:
        loop_lags = monotonic() - due > _CHECK_EVERY  # Then a reply may just be unread.
        for origin, waiting in () if loop_lags else self._waiting.items():
            waited = monotonic() - next(iter(waiting.values()))
            if waited > _LEAST_WAIT + 2 * self._quickest.get(origin, _ASSUMED_QUICKEST):
                self._on_late(origin)
        self._timer = None
        if self._waiting:
            self._schedule()
