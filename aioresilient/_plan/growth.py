"""How many connections to use: more while that brings more, fewer when it does not.

The limit moves by experiments. Each one measures the throughput, changes the limit, lets that take
effect, and measures again. One that does not pay is undone, and the next waits twice as long. If
not even the first rise pays, the link or this machine is the limit, and fewer connections are
tried: they cost less CPU, and are kinder to the server.
"""

START = 16
_FEW = 4
_PAYS = 0.4
"""A rise must multiply the throughput by its own factor to this power. Less may be noise."""
_AS_GOOD = 0.9
_SHORTEST_WINDOW = 0.06
_FIRST_REST = 1.0
_LONGEST_REST = 30.0


class Growth:
    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.limit = min(START, ceiling)
        self._untried = True
        self._rest = _FIRST_REST
        self._not_before = 0.0
        self._calm_at = 0.0
        self._window: tuple[float, int] | None = None
        self._before: tuple[int, float] | None = None

    def observe(self, now: float, moved: int, *, latency: float, wanted: bool) -> None:
        """Take in the total moved so far. `wanted` says that the limit is what holds us back."""
        if not wanted or now < self._not_before:
            self._window = None
            return
        if self._window is None or moved == self._window[1]:
            self._window = now, moved
            return
        began, moved_before = self._window
        if now - began >= max(_SHORTEST_WINDOW, latency):
            self._window = None
            self._judge(now, (moved - moved_before) / (now - began), latency)

    def leap(self, now: float, *, latency: float) -> None:
        """Rise with no experiment, for requests that do little but wait for a prompt server."""
        if now >= self._not_before:
            self.limit = min(self.ceiling, self.limit * (4 if self._untried else 2))
            self._untried, self._before, self._window = False, None, None
            self._not_before = now + latency

    def _judge(self, now: float, throughput: float, latency: float) -> None:
        before, self._before = self._before, None
        if before is None:
            self._try(self.limit * (4 if self._untried else 2), throughput, now + latency)
            return
        limit, reference = before
        first, self._untried = self._untried, False
        if self.limit < limit:
            self._settle(now, self.limit if throughput >= reference * _AS_GOOD else limit)
        elif throughput >= reference * (self.limit / limit) ** _PAYS:
            self._try(self.limit * 2, throughput, now + latency)
        elif first and limit > _FEW:
            self.limit = limit
            self._try(_FEW, max(reference, throughput), now + latency)
        else:
            self._settle(now, limit)

    def _try(self, limit: int, throughput: float, from_when: float) -> None:
        if (limit := min(limit, self.ceiling)) != self.limit:
            self._before = self.limit, throughput
            self.limit, self._not_before = limit, from_when

    def _settle(self, now: float, limit: int) -> None:
        self.limit = limit
        self._not_before = now + self._rest
        self._rest = min(2 * self._rest, _LONGEST_REST)

    def push_back(self, now: float, in_use: int) -> None:
        """Halve the limit, once for each burst of refusals."""
        if now >= self._calm_at:
            self._settle(now, max(1, min(self.limit, in_use) // 2))
            self._untried = False
            self._before = None
            self._calm_at = now + 0.25
