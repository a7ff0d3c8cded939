"""The places that one file is read from, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from aioresilient._model.ranges import RangeSet
from aioresilient._requests.host import Host
from aioresilient._sources.base import Reader

_FIRST_BENCH = 0.25
_LONGEST_BENCH = 30.0


@dataclass(slots=True, eq=False)
class Place:
    """One reader, and what it has shown of itself during one fetch."""

    url: str
    reader: Reader
    host: Host
    first_byte: float = 0.0
    """The least time to allow it for a reply."""
    ranged: bool | None = None
    """None until it has answered, and while its answers disagree."""
    misses: int = 0
    """Ranged replies in a row that lacked the first byte asked for."""
    streams: int = 0
    queued: int = 0
    failure: Exception | None = None
    """The latest, until it delivers again."""
    endured: float = 0.0
    """The longest silence that has ended a stream since the last progress."""
    spans: RangeSet = field(default_factory=RangeSet)
    """The bytes that came from here."""
    _benched_at: int = -1
    _benched_until: float = 0.0
    _bench_for: float = 0.0

    @property
    def takes_more(self) -> bool:
        """Only a place that has honoured a range is asked for several at once."""
        return not self.queued and (not self.streams or bool(self.ranged))

    def bench(self, held: int) -> None:
        """Leave it alone for a while, and until the file holds more than `held` bytes."""
        self._benched_at, now = held, monotonic()
        if now >= self._benched_until:  # Streams that fail together count once.
            self._bench_for = min(_LONGEST_BENCH, 2 * self._bench_for or _FIRST_BENCH)
            self._benched_until = now + self._bench_for

    def unbench(self) -> None:
        self._benched_at, self._benched_until = -1, 0.0

    def is_benched(self, held: int, now: float) -> bool:
        return held <= self._benched_at or now < self._benched_until

    def note_success(self) -> None:
        self.failure, self._bench_for = None, 0.0
        self.unbench()
        self.host.note_success()


def choose(places: Sequence[Place], held: int) -> Place | None:
    """The place that should bring the next range soonest, unless all are benched."""
    now = monotonic()
    if len(places) == 1:
        return None if places[0].is_benched(held, now) else places[0]
    # A pause is waited out only if all have one, and then the shortest.
    soonest = max(now, min(place.host.paused_until for place in places))
    best_rate = max(place.host.rate or 1.0 for place in places)

    def rank(place: Place) -> tuple[bool, bool, bool, float]:
        host = place.host
        load = (len(host.streams) + len(host.queue) + 1) / (host.rate or best_rate)
        return now < host.shunned_until, place.ranged is False, not place.takes_more, load

    ready = (p for p in places if p.host.paused_until <= soonest and not p.is_benched(held, now))
    return min(ready, key=rank, default=None)
