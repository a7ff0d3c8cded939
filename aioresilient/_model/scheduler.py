"""Which request reads which bytes of one file.

Invariant: every byte is in exactly one state. It is free, or in the unread part of one lease, or
read. So no byte is written twice, and the hash of a written prefix stays true.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from aioresilient._model.ranges import ByteRange, RangeSet
from aioresilient._model.record import record

ENDLESS = 1 << 62
"""Stands for the size of a file until it is known."""
LONGEST_REQUEST = 32 << 30
"""Some CDNs refuse to send much more than this in one reply."""
SMALLEST_STEAL = 128 * 1024


@dataclass(slots=True, eq=False, repr=False)
class Lease:
    """Bytes that one request is to read. It raises `position`; work stealing may lower `end`."""

    position: int
    end: int
    start: int
    since: float | None = None
    """When its reply began. A lease without one cannot be judged, and is not stolen from."""


@record
class HostSpeed:
    """What a new request can expect of a host."""

    rate: float
    latency: float


class Scheduler:
    def __init__(self, size: int | None) -> None:
        self._free = RangeSet([(0, ENDLESS if size is None else size)])
        self._leases: list[Lease] = []

    @property
    def complete(self) -> bool:
        return not self._free and all(lease.position >= lease.end for lease in self._leases)

    @property
    def has_leases(self) -> bool:
        return bool(self._leases)

    @property
    def free_bytes(self) -> int:
        return self._free.total

    @property
    def unread_bytes(self) -> int:
        """What requests have yet to bring."""
        return self._free.total + sum(lease.end - lease.position for lease in self._leases)

    def has_free_before(self, position: int) -> bool:
        gap = self._free.first_from(0)
        return gap is not None and gap[0] < position

    def next_free(self, position: int) -> ByteRange | None:
        """The first run of free bytes at or after `position`."""
        return self._free.first_from(position)

    def skip(self, spans: Iterable[tuple[int, int]]) -> None:
        """Leave out bytes that need no reading. Call it while no lease is out."""
        assert not self._leases
        for start, end in spans:
            self._free.remove(start, end)

    def withdraw(self, start: int, end: int) -> list[tuple[int, int]]:
        """Leave out the free parts of a range, which the caller then has to write. Returns them."""
        parts = []
        while (gap := self._free.first_from(start)) and gap[0] < end:
            parts.append((gap[0], min(gap[1], end)))
            self._free.remove(*parts[-1])
        return parts

    def cut_off(self, size: int) -> None:
        """Take in the size of the file, once it is known."""
        self._free.remove(size, ENDLESS)
        for lease in self._leases:
            lease.end = max(lease.position, min(lease.end, size))

    def take(self, length: int, *, at_or_after: int = 0) -> Lease | None:
        """Lease the lowest free bytes, which keeps the hasher fed."""
        gap = self._free.first_from(at_or_after)
        if gap is None:
            return None
        start, end = gap
        if (
            end - start > length + length // 4
        ):  # A small remainder is not worth a request of its own.
            end = start + length
        self._free.remove(start, end)
        return self._lease(start, end)

    def give_back(self, lease: Lease) -> None:
        self._leases.remove(lease)
        self._free.add(lease.position, lease.end)

    def has_work(self, now: float, speed: HostSpeed | None) -> bool:
        return bool(self._free) or self.can_steal(now, speed)

    def can_steal(self, now: float, speed: HostSpeed | None) -> bool:
        return speed is not None and self._best_steal(now, speed) is not None

    def steal(self, now: float, speed: HostSpeed) -> Lease | None:
        """Take the tail of the lease that would end last, so that both end together."""
        steal = self._best_steal(now, speed)
        if steal is None:
            return None
        victim, cut = steal
        end, victim.end = victim.end, cut
        return self._lease(cut, end)

    def _lease(self, start: int, end: int) -> Lease:
        lease = Lease(position=start, end=end, start=start)
        self._leases.append(lease)
        return lease

    def _best_steal(self, now: float, speed: HostSpeed) -> tuple[Lease, int] | None:
        # Stealing costs the victim its connection and what was in flight on it, so it must save
        # clearly more than the time that it takes to start a request.
        best_saving = max(0.25, 2 * speed.latency)
        best = None
        for lease in self._leases:
            if lease.since is None or now - lease.since < max(0.1, speed.latency):
                continue
            rate = max(1.0, (lease.position - lease.start) / (now - lease.since))
            left = lease.end - lease.position
            together = (left + speed.rate * speed.latency) / (rate + speed.rate)
            cut = lease.position + max(1, int(rate * together))
            saving = left / rate - together
            if saving > best_saving and lease.end - cut >= SMALLEST_STEAL:
                best_saving, best = saving, (lease, cut)
        return best
