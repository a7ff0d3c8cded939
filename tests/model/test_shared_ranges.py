"""Which ranges two versions share, on files whose every chunk is known to the test."""

from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from aioresilient._model.shared_ranges import (
    SMALLEST_SEARCHED,
    SMALLEST_SHARED,
    Probe,
    SharedRange,
    Term,
    next_probes,
    offsets_told,
    overlaps_of,
    shared_ranges,
)

CHUNKS = 40


@st.composite
def runs(draw):
    first = draw(st.integers(0, CHUNKS - 1))
    return draw(st.sampled_from("ab")), first, draw(st.integers(first + 1, CHUNKS))


def chunk_sizes(smallest):
    sizes = st.lists(st.integers(smallest, 16 * smallest), min_size=CHUNKS, max_size=CHUNKS)
    return st.fixed_dictionaries({"a": sizes, "b": sizes})


files = st.lists(runs(), min_size=1, max_size=6)


class File:
    def __init__(self, name, runs, sizes):
        self.terms, self.chunks, self.size = [], [], 0
        for xorb, first, end in runs:
            self.terms.append(Term(name, self.size, sum(sizes[xorb][first:end]), xorb, first, end))
            for index in range(first, end):
                self.chunks.append(
                    Term(name, self.size, sizes[xorb][index], xorb, index, index + 1)
                )
                self.size += sizes[xorb][index]

    def chunk_at(self, offset):
        return next(c for c in self.chunks if c.offset <= offset < c.offset + c.length)

    def content(self, start, end):
        """The names of the chunks that make up exactly these bytes."""
        inside = [chunk for chunk in self.chunks if start <= chunk.offset < end]
        assert (inside[0].offset, inside[-1].offset + inside[-1].length) == (start, end)
        return [(chunk.xorb, chunk.first) for chunk in inside]


def compare(new, olds):
    by_name = {file.terms[0].file: file for file in (new, *olds)}
    overlaps = overlaps_of(new.terms, [term for old in olds for term in old.terms])
    found, rounds = defaultdict(dict), 0
    while probes := next_probes(overlaps, found):
        rounds += 1
        assert rounds <= CHUNKS
        for probe in probes:
            answer = by_name[probe.term.file].chunk_at(probe.offset)
            found[probe.term] |= offsets_told(probe, answer)
    return shared_ranges(overlaps, found), by_name


@given(chunk_sizes(8 << 10), files, st.lists(files, min_size=1, max_size=3))
def test_every_range_holds_the_same_chunks_in_both_files(sizes, new, olds):
    new = File("new", new, sizes)
    ranges, by_name = compare(new, [File(f"old{n}", old, sizes) for n, old in enumerate(olds)])
    for start, end, name, old_start in ranges:
        assert name != "new"
        assert new.content(start, end) == by_name[name].content(old_start, old_start + end - start)


@given(chunk_sizes(SMALLEST_SEARCHED), files, st.lists(files, min_size=1, max_size=3))
def test_every_common_chunk_is_found_once_if_it_is_large_enough(sizes, new, olds):
    new, olds = File("new", new, sizes), [File(f"old{n}", old, sizes) for n, old in enumerate(olds)]
    held = {chunk for old in olds for chunk in old.content(0, old.size)}
    common = sum(chunk.length for chunk in new.chunks if (chunk.xorb, chunk.first) in held)
    assert sum(end - start for start, end, *_ in compare(new, olds)[0]) == common


@given(chunk_sizes(8 << 10), files, files, st.data())
def test_ranges_are_disjoint_and_within_both_files_whatever_the_server_says(sizes, new, old, data):
    new, old = File("new", new, sizes), File("old", old, sizes)
    told = st.dictionaries(st.integers(-1, CHUNKS + 1), st.integers(-new.size, 2 * new.size))
    found = {term: data.draw(told) for term in new.terms + old.terms}
    overlaps, position = overlaps_of(new.terms, old.terms), 0
    for start, end, _, old_start in shared_ranges(overlaps, found):
        assert position <= start <= end - SMALLEST_SHARED
        assert end <= new.size
        assert 0 <= old_start <= old.size - (end - start)
        position = end
    assert len(next_probes(overlaps, found)) <= len(overlaps)


def test_a_new_header_needs_no_probe():
    sizes = {"a": [100_000] * CHUNKS, "b": [7] * CHUNKS}
    old, new = File("old", [("a", 0, 40)], sizes), File("new", [("b", 0, 1), ("a", 2, 40)], sizes)
    overlaps = overlaps_of(new.terms, old.terms)
    assert next_probes(overlaps, {}) == []
    assert shared_ranges(overlaps, {}) == [SharedRange(7, 3_800_007, "old", 200_000)]


def test_an_answer_that_does_not_fit_its_probe_tells_nothing():
    probe = Probe(Term("old", 1000, 9000, "a", 10, 20), 5000)
    answer = Term("old", 4900, 200, "a", 14, 15)
    assert offsets_told(probe, answer) == {14: 4900, 15: 5100}
    for fault in ({"xorb": "b"}, {"first": 9}, {"end": 21}, {"offset": 5001}, {"length": 9000}):
        assert offsets_told(probe, answer._replace(**fault)) == {}
