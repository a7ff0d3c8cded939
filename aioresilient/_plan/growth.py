"""How many connections to use: more while that brings more, fewer when a server pushes back.

The limit moves by experiments. Each one measures the throughput, changes the limit, lets the new
connections get under way, and measures again. One that does not pay is undone, and the next waits
twice as long.
"""

START = 16
_WORTHWHILE = 1.15
_SHORTEST_WINDOW = 0.05
_FIRST_REST = 1.0
_LONGEST_REST = 30.0


class Growth:
    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.limit = min(START, ceiling)
        self._factor = 4
        self._rest = _FIRST_REST
        self._not_before = 0.0
        self._calm_at = 0.0
        self._window: tuple[float, int] | None = None
        self._before: tuple[int, float] | None = None

    def observe(self, now: float, moved: int, *, latency: float, wanted: bool) -> None:
        """Take in the total moved so far. `wanted` says that more connections could be used."""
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

    def _judge(self, now: float, throughput: float, latency: float) -> None:
        before, self._before = self._before, None
        if before is not None and throughput < before[1] * _WORTHWHILE:
            self.limit = before[0]
            self._not_before = now + self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST)
        elif self.limit < self.ceiling:
            self._before = self.limit, throughput
            self.limit = min(self.ceiling, self.limit * self._factor)
            self._factor = 2
            self._not_before = now + latency

    def push_back(self, now: float, in_use: int) -> None:
        """Halve the limit, once for each burst of refusals."""
        if now >= self._calm_at:
            self.limit = max(1, min(self.limit, in_use) // 2)
            self._factor = 2
            self._before = None
            self._calm_at = now + 0.25
            self._not_before = now + self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST)
