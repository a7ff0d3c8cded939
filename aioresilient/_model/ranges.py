"""Sets of byte positions."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

ByteRange = tuple[int, int]
"""The first byte, and the one after the last."""


class RangeSet:
    """Half-open ranges, kept sorted, disjoint and merged."""

    __slots__ = ("_edges",)

    def __init__(self, spans: Iterable[tuple[int, int]] = ()) -> None:
        self._edges: list[int] = []  # Starts at even indices, ends at odd ones.
        for start, end in spans:
            self.add(start, end)

    def add(self, start: int, end: int) -> None:
        if self._edges:
            self._set(start, end, inside=True)
        elif start < end:
            self._edges = [start, end]

    def remove(self, start: int, end: int) -> None:
        self._set(start, end, inside=False)

    def _set(self, start: int, end: int, *, inside: bool) -> None:
        if start >= end:
            return
        left, right = bisect_left(self._edges, start), bisect_right(self._edges, end)
        # An edge is needed only where the positions next to the range are not in the same state.
        self._edges[left:right] = [
            edge for edge, index in ((start, left), (end, right)) if index % 2 != inside
        ]

    def first_from(self, position: int) -> tuple[int, int] | None:
        """The first range at or after `position`, cut off there."""
        index = bisect_right(self._edges, position)
        if index % 2:
            return position, self._edges[index]
        if index == len(self._edges):
            return None
        return self._edges[index], self._edges[index + 1]

    @property
    def prefix(self) -> int:
        """How many bytes from zero are in the set without a gap."""
        return self._edges[1] if self._edges and self._edges[0] == 0 else 0

    @property
    def total(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __repr__(self) -> str:
        return f"RangeSet({list(self)})"
