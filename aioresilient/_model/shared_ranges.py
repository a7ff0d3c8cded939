"""Which byte ranges of a file another version has too, by their Xet reconstructions.

Xet cuts files into chunks by content, and stores runs of chunks in xorbs. A reconstruction lists a
file's terms, each a run of chunks in one xorb. Two terms that overlap there hold the same bytes.

To line them up takes one chunk whose offset is known in both files. A term tells only those of its
two ends, which is enough if the terms start or end together. Any other offset is searched for by
probes: the reconstruction of a single byte tells which chunk holds it, and where that starts.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

SMALLEST_SHARED = 64 << 10
"""A shorter range is not worth the request that it splits in two."""
SMALLEST_SEARCHED = 256 << 10
_MOST_OVERLAPS = 100_000


class Term(NamedTuple):
    """The chunks `first` to `end` of a xorb, which are `length` bytes at `offset` in a file."""

    file: str
    offset: int
    length: int
    xorb: str
    first: int
    end: int


class Overlap(NamedTuple):
    new: Term
    old: Term


class SharedRange(NamedTuple):
    """The bytes `start` to `end` of the new file are those of `file` from `old_start`."""

    start: int
    end: int
    file: str
    old_start: int


class Probe(NamedTuple):
    """Ask which chunk of this term holds this byte of its file."""

    term: Term
    offset: int


Found = Mapping[Term, Mapping[int, int]]
"""What probes have told: the offsets in a term's file at which some of its chunks start."""


def overlaps_of(new: Iterable[Term], old: Iterable[Term]) -> list[Overlap]:
    """Pairs of terms that cover every chunk which `new` has in common with `old`."""
    # No term that is kept lies within another, so their ends are in order too.
    widest: dict[str, list[Term]] = defaultdict(list)
    for term in sorted(old, key=lambda term: (term.first, -term.end)):
        if not (kept := widest[term.xorb]) or term.end > kept[-1].end:
            kept.append(term)

    def pairs() -> Iterator[Overlap]:
        for term in new:
            others = widest[term.xorb]
            index = bisect_right(others, term.first, key=lambda other: other.end)
            while index < len(others) and others[index].first < term.end:
                yield Overlap(term, others[index])
                index += 1

    return list(islice(pairs(), _MOST_OVERLAPS))


def shared_ranges(overlaps: Iterable[Overlap], found: Found) -> list[SharedRange]:
    """In order, disjoint, and each within both of its files, whatever the probes have told."""
    pieces = filter(None, (_line_up(overlap, found) for overlap in overlaps))
    ranges: list[SharedRange] = []
    for start, end, file, old_start in sorted(pieces):
        last = ranges[-1] if ranges else SharedRange(0, 0, "", 0)
        if end <= last.end:
            continue
        in_step = file == last.file and old_start - start == last.old_start - last.start
        if in_step and start <= last.end:
            ranges[-1] = last._replace(end=end)
        else:
            covered = max(0, last.end - start)
            ranges.append(SharedRange(start + covered, end, file, old_start + covered))
    return [each for each in ranges if each.end - each.start >= SMALLEST_SHARED]


def next_probes(overlaps: Iterable[Overlap], found: Found) -> list[Probe]:
    """One step of the search for each overlap that is not lined up yet, the largest first."""
    wanted: list[tuple[int, Probe]] = []
    for overlap in overlaps:
        outer, inner = sorted(overlap, key=lambda term: term.first)
        chunks = min(outer.end, inner.end) - inner.first
        size = chunks * inner.length // (inner.end - inner.first)
        if size >= SMALLEST_SEARCHED and _line_up(overlap, found) is None:
            wanted.append((size, Probe(outer, _interpolate(outer, inner.first, found))))
    return list(dict.fromkeys(probe for _, probe in sorted(wanted, reverse=True)))


def offsets_told(probe: Probe, answer: Term) -> dict[int, int]:
    """What to add to `Found` for a probe's term. Nothing, if the answer lies outside that."""
    term, stop = probe.term, answer.offset + answer.length
    fits = term.first <= answer.first and answer.end <= term.end
    fits &= term.offset <= answer.offset <= probe.offset < stop <= term.offset + term.length
    return (
        {answer.first: answer.offset, answer.end: stop} if fits and answer.xorb == term.xorb else {}
    )


def _offsets(term: Term, found: Found) -> dict[int, int]:
    return {**found.get(term, {}), term.first: term.offset, term.end: term.offset + term.length}


def _line_up(overlap: Overlap, found: Found) -> SharedRange | None:
    new, old = overlap
    in_new, in_old = _offsets(new, found), _offsets(old, found)
    if (chunk := min(in_new.keys() & in_old.keys(), default=None)) is None:
        return None
    shift = in_new[chunk] - in_old[chunk]
    start = max(new.offset, old.offset + shift)
    end = min(new.offset + new.length, old.offset + old.length + shift)
    return SharedRange(start, max(start, end), old.file, start - shift)


def _interpolate(term: Term, chunk: int, found: Found) -> int:
    """Where `chunk` would start if those between the nearest known ones were of one size."""
    known = _offsets(term, found)
    below = max(index for index in known if index < chunk)
    above = min(index for index in known if index > chunk)
    return known[below] + (known[above] - known[below]) * (chunk - below) // (above - below)
