"""The places that one file is read from, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from aioresilient._plan.ranges import RangeSet
from aioresilient._sources.base import Reader
from aioresilient._transfer.host import Host


@dataclass(slots=True, eq=False)
class Place:
    """One reader, and what it has shown of itself during one fetch."""

    url: str
    reader: Reader
    host: Host
    first_byte: float = 0.0
    """The least time to allow it for a reply."""
    ranged: bool | None = None
    """None until it has answered."""
    misses: int = 0
    """Ranged replies in a row that lacked the first byte asked for."""
    streams: int = 0
    queued: int = 0
    following: bool = False
    """A stream of the whole file is open."""
    failures: int = 0
    """In a row."""
    endured: float = 0.0
    """The longest silence that has ended a stream since the last progress."""
    shunned_until: float = 0.0
    spans: RangeSet = field(default_factory=RangeSet)
    """The bytes that came from here."""

    @property
    def takes_more(self) -> bool:
        """Only a place that has honoured a range is asked for several at once."""
        return not self.queued and (not self.streams or bool(self.ranged))

    @property
    def healthy(self) -> bool:
        return not self.failures and monotonic() >= self.host.paused_until

    def note_failure(self) -> None:
        now = monotonic()
        self.failures += 1
        self.shunned_until = now + min(30.0, 2.0 ** min(self.failures - 2, 5))


def choose(places: Sequence[Place]) -> Place:
    """The place that should bring the next range soonest."""
    if len(places) == 1:
        return places[0]
    now = monotonic()
    best_rate = max(place.host.rate or 1.0 for place in places)

    def rank(place: Place) -> tuple[bool, bool, int, bool, bool, float]:
        host = place.host
        shunned = now < max(place.shunned_until, host.shunned_until)
        load = (len(host.streams) + len(host.queue) + 1) / (host.rate or best_rate)
        paused, whole = now < host.paused_until, place.ranged is False
        return paused, shunned, place.failures * shunned, whole, not place.takes_more, load

    return min(places, key=rank)
