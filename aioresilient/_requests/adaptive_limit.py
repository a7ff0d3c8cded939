"""How many connections to use: more while that brings more, fewer when it does not.

The limit moves by trials. Each one measures the throughput, changes the limit, lets that take
effect, and measures again. One that does not pay is undone, and the next waits twice as long. If
not even the first rise pays, or the I/O loop is too busy to try one, fewer connections are
tried: they cost less CPU, and are kinder to the server.

A refusal says nothing about throughput, so it moves no limit. It sets a cap, which soon lifts.
"""

import math
from typing import NamedTuple

START = 16
_FEW = 4
_PAYS = 0.4
"""A rise must multiply the throughput by its own factor to this power. Less may be noise."""
_AS_GOOD = 0.9
_BUSY = 0.5
_FULL_LOAD = 0.9
_SHORTEST_WINDOW = 0.06
_FIRST_INTERVAL = 1.0
_LONGEST_INTERVAL = 30.0
_CAP_HOLDS_FOR = 1.0
_CAP_DOUBLES_IN = 0.12


class Meter(NamedTuple):
    """Running totals."""

    time: float
    moved: int
    busy: float
    """Seconds of CPU that the I/O loop has used."""


class AdaptiveLimit:
    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.limit = min(START, ceiling)
        self._untried = True
        self._starting = True
        self._interval = _FIRST_INTERVAL
        """Between a trial that is over and the next."""
        self._not_before = 0.0
        self._cap = ceiling
        self._refused_at = -math.inf
        self._window: Meter | None = None
        self._before: tuple[int, float] | None = None

    def observe(self, meter: Meter, *, latency: float, wanted: bool) -> None:
        """`wanted` says that the limit is what holds us back."""
        if not wanted or meter.time < self._not_before:
            self._window = None
            return
        if self._window is None or meter.moved == self._window.moved:
            self._window = meter
            return
        began, span = self._window, meter.time - self._window.time
        if span >= max(_SHORTEST_WINDOW, latency):
            self._window = None
            throughput, load = (meter.moved - began.moved) / span, (meter.busy - began.busy) / span
            starting, self._starting = self._starting, False
            if starting and load > _BUSY:
                self._window = meter  # It may be only handshakes, and the first use of memory.
            else:
                self._judge(meter.time, throughput, load, latency)

    def rise_without_trial(self, now: float, *, latency: float) -> None:
        """For requests that do little but wait for a prompt server."""
        if now >= self._not_before:
            self.limit = min(self.ceiling, self.limit * (4 if self._untried else 2))
            self._untried, self._before, self._window = False, None, None
            self._not_before = now + latency

    def _judge(self, now: float, throughput: float, load: float, latency: float) -> None:
        first, self._untried = self._untried, self._untried and self._before is None
        (limit, reference), self._before = self._before or (self.limit, 0.0), None
        if self.limit < limit:
            as_good = throughput >= reference * _AS_GOOD or load > _BUSY
            self._settle(now, self.limit if as_good else limit)
            return
        paid = throughput >= reference * (self.limit / limit) ** _PAYS
        if paid and load <= _BUSY:
            # One thread reads every socket, so it is no use to rise beyond what it has time for.
            factor = min(4 if self._untried else 2, _FULL_LOAD / max(load, 0.01))
            self._try(math.ceil(self.limit * factor), throughput, now + latency)
        elif first and limit > _FEW and not (paid and reference):
            self.limit = limit
            self._try(_FEW, max(reference, throughput), now + latency)
        else:
            self._settle(now, self.limit if paid else limit)

    def _try(self, limit: int, throughput: float, from_when: float) -> None:
        if (limit := min(limit, self.ceiling)) != self.limit:
            self._before = self.limit, throughput
            self.limit, self._not_before = limit, from_when

    def _settle(self, now: float, limit: int) -> None:
        self.limit = limit
        self._not_before = now + self._interval
        self._interval = min(2 * self._interval, _LONGEST_INTERVAL)

    def note_refusal(self, now: float, others: int) -> None:
        """Cap the host at the `others` that are still open to it. Any trial is void."""
        self._cap = max(1, min(others, self.allowed(now)))
        self._refused_at = now
        if self._before is not None:
            self.limit = self._before[0]
        self._before = self._window = None

    def allowed(self, now: float) -> int:
        """The limit, or the cap while that is lower."""
        doublings = max(0.0, now - self._refused_at - _CAP_HOLDS_FOR) / _CAP_DOUBLES_IN
        if doublings > self.limit.bit_length():
            return self.limit
        return min(self.limit, int(self._cap * 2**doublings))
