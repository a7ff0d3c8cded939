"""The driver's half of a cluster's plan: who reads which chunk from the origin.

Nodes pass chunks on among themselves (`picker`), so the driver's calls grow with nodes plus
chunks, never with their product. Invariants:

- A chunk is given out only while no member is known to hold it or to be reading it.
- Once `reads` has been called, a chunk that no member holds is being read, or else every reader
  that wants it is busy, or none may read.
- What a member holds only grows.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from aioresilient._cluster.chunks import bits, lowest
from aioresilient._cluster.mesh import Mesh

ORIGIN_READS = 16
"""Chunks that the whole cluster reads from the origin at once."""
_READS_BY_ONE = 4
_REFUSALS = 3
_REPORTS_A_SECOND = 100
_SLOW = 2.0  # Times the usual length of a read.


def report_interval(nodes: int) -> float:
    """Seconds between a node's reports, which keeps their total rate the same at any size."""
    return max(0.1, nodes / _REPORTS_A_SECOND)


@dataclass(slots=True)
class _Member:
    held: int
    progress_at: float
    """When it last gained a chunk, or had all that there was to have."""
    wanted: int = -1


class Coordinator:
    def __init__(self, chunks: int) -> None:
        self.everything = (1 << chunks) - 1
        self._members: dict[str, _Member] = {}
        self._mesh = Mesh()
        self._moved: set[str] = set()
        self._covered = 0
        self._reading: dict[int, tuple[str, float]] = {}
        # The same few nodes keep reading, so that their connections and signed URLs stay warm.
        self._readers: deque[str] = deque()
        self._proven: set[str] = set()
        self._refused: set[str] = set()  # Since the last read that worked.
        self._durations: deque[float] = deque(maxlen=2 * ORIGIN_READS)

    def __contains__(self, node: str) -> bool:
        return node in self._members

    def join(self, node: str, held: int, now: float) -> None:
        self._members[node] = _Member(held, now)
        self._covered |= held
        self._readers.append(node)
        self._mesh.add(node)
        self._moved.update([node, *self._mesh.neighbours(node)])

    def leave(self, node: str, now: float) -> None:
        """What it alone held or was reading will be given out again."""
        self._moved.update(self._mesh.neighbours(node))
        self._moved.discard(node)
        self._mesh.remove(node)
        self._bar_from_origin(node)
        del self._members[node]
        self._reading = {chunk: read for chunk, read in self._reading.items() if read[0] != node}
        self._covered = 0
        for member in self._members.values():
            self._covered |= member.held
        self.begin(now)  # The others may have been waiting for the one that left.

    def begin(self, now: float) -> None:
        """Nobody counts as starved for the time before this."""
        for member in self._members.values():
            member.progress_at = now

    def introductions(self) -> dict[str, list[str]]:
        """The neighbours of each member for which they have changed since the last call."""
        moved, self._moved = self._moved, set()
        return {node: self._mesh.neighbours(node) for node in sorted(moved)}

    def report(
        self, node: str, held: int, now: float, *, wanted: int | None = None, waiting: bool = False
    ) -> None:
        """`wanted` are the chunks it could take now. One that is `waiting` has its own reason."""
        member = self._members[node]
        if wanted is not None:
            member.wanted = wanted
        if waiting or held & ~member.held or not self._covered & member.wanted & ~held:
            member.progress_at = now
        member.held |= held
        self._covered |= held

    def starved_for(self, node: str, now: float) -> float:
        """For how long it has gained nothing although others had something for it."""
        return now - self._members[node].progress_at

    def reads(self, now: float) -> list[tuple[str, int]]:
        """New reads from the origin, as (node, chunk)."""
        missing, readers = self._unassigned(), self._may_read()
        load = Counter(node for node, _ in self._reading.values())
        given: list[tuple[str, int]] = []
        for level in range(_READS_BY_ONE):
            for node in readers:
                if not missing or len(self._reading) == ORIGIN_READS:
                    return given
                if load[node] == level and (choice := missing & self._members[node].wanted):
                    chunk = lowest(choice)
                    missing &= ~(1 << chunk)
                    load[node] += 1
                    self._reading[chunk] = node, now
                    given.append((node, chunk))
        return given

    def _unassigned(self) -> int:
        return self.everything & ~self._covered & ~bits(self._reading)

    def _may_read(self) -> Sequence[str]:
        """Refusals in a row cast doubt on the origin, which a node that has read it settles."""
        if len(self._refused) < _REFUSALS:
            return self._readers
        if self._refused & self._proven:
            return ()
        return [node for node in self._readers if node in self._proven]

    def read_done(self, chunk: int, now: float) -> None:
        node, began = self._reading.pop(chunk)
        self.report(node, 1 << chunk, now)
        self._proven.add(node)
        self._refused.clear()
        self._durations.append(now - began)
        if now - began > _SLOW * median(self._durations) and node in self._readers:
            self._readers.remove(node)
            self._readers.append(node)

    def read_failed(self, chunk: int) -> None:
        """The node may lack a route or a permission that others have, so it only receives now."""
        node, _ = self._reading.pop(chunk)
        self._refused.add(node)
        self._bar_from_origin(node)

    def _bar_from_origin(self, node: str) -> None:
        if node in self._readers:
            self._readers.remove(node)

    @property
    def stranded(self) -> bool:
        """The origin has refused chunks, no member may ask again, and no read can change that."""
        if not self._members or self._may_read() or not self._unassigned():
            return False
        return not any(node in self._readers for node, _ in self._reading.values())
