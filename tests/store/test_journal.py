"""The journal's reader believes only what was written whole."""

import itertools
import json
import zlib

from hypothesis import given, settings
from hypothesis import strategies as st

from aioresilient._store import partial as partial_module
from aioresilient._store.journal import (
    Checkpoint,
    Header,
    checkpoint_line,
    header_line,
    parse_journal,
)
from aioresilient._store.leftovers import OwnerState, inspect
from aioresilient._store.partial import PartialFile

headers = st.builds(Header, pid=st.integers(1, 1 << 22))
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.integers()
    | st.floats()
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=8,
)


@st.composite
def checkpoints(draw):
    edges = sorted(draw(st.sets(st.integers(0, 1 << 40), max_size=8)))
    return Checkpoint(
        size=draw(st.none() | st.integers(max(edges, default=0), 1 << 41)),
        version=draw(st.none() | st.text(max_size=8)),
        ranges=tuple(zip(edges[::2], edges[1::2], strict=False)),
        released=draw(st.booleans()),
    )


histories = st.lists(checkpoints(), max_size=4)


def lines_of(header, history):
    return [header_line(header), *map(checkpoint_line, history)]


def signed(value):
    text = json.dumps(value).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


@settings(max_examples=20)
@given(headers, histories)
def test_wherever_it_is_torn_the_last_whole_line_counts(header, history):
    lines = lines_of(header, history)
    journal, ends = b"".join(lines), list(itertools.accumulate(map(len, lines)))
    readings = [None, *((header, checkpoint) for checkpoint in [Checkpoint(), *history])]
    for length in range(len(journal) + 1):
        whole = sum(end - 1 <= length for end in ends)  # A line needs no line feed.
        assert parse_journal(journal[:length]) == readings[whole]


@given(headers, histories, st.integers(0), st.binary(min_size=1, max_size=20))
def test_damage_never_yields_what_was_not_written(header, history, where, noise):
    journal = bytearray(b"".join(lines_of(header, history)))
    where %= len(journal)
    journal[where : where + len(noise)] = noise
    written = [(header, checkpoint) for checkpoint in [Checkpoint(), *history]]
    assert parse_journal(bytes(journal)) in [None, *written]


@given(headers, json_values, st.lists(st.lists(st.integers(-2, 9), max_size=3) | json_values))
def test_ranges_that_it_yields_are_in_order_and_within_the_size(header, size, ranges):
    line = signed({"size": size, "version": None, "ranges": ranges, "released": False})
    _, checkpoint = parse_journal(header_line(header) + line)
    edges = [0, *itertools.chain(*checkpoint.ranges)]
    edges += [] if checkpoint.size is None else [checkpoint.size]
    assert all(isinstance(edge, int) for edge in edges)
    assert edges == sorted(edges)


@given(st.binary() | json_values.map(signed))
def test_anything_else_is_no_journal(data):
    assert parse_journal(data) is None


@given(headers)
def test_a_later_format_is_refused_and_a_new_field_is_ignored(header):
    fields = json.loads(header_line(header)[9:])
    assert parse_journal(signed(fields | {"format": 2})) is None
    assert parse_journal(signed(fields | {"new": 1})) == (header, Checkpoint())


def test_a_long_transfers_journal_stays_short(tmp_path, monkeypatch):
    monkeypatch.setattr(partial_module, "_COMPACT_AT", 1000)
    partial = PartialFile(str(tmp_path), "key", "identity")
    partial.create(1000, None, shown="")
    for end in range(1, 200):
        partial.write_checkpoint(checkpoint := Checkpoint(size=1000, ranges=((0, end),)))
        found = inspect(partial.stem)
        assert (found.owner, found.checkpoint) == (OwnerState.ALIVE, checkpoint)
    assert next(tmp_path.glob("*.journal")).stat().st_size < 1100
    partial.release(checkpoint)
    assert inspect(partial.stem).owner is OwnerState.GONE


def test_a_journal_without_a_header_is_new_until_it_has_data(tmp_path):
    (tmp_path / "key.0.journal").touch()
    assert inspect(f"{tmp_path}/key.0").owner is OwnerState.NEW
    (tmp_path / "key.0.data").touch()
    assert inspect(f"{tmp_path}/key.0").owner is OwnerState.QUIET


def test_a_range_past_the_largest_offset_is_not_believed_when_the_size_is_unknown():
    header = Header(identity="a", host="h", pid=1, kernel="k", locked=True)
    sound, impossible = Checkpoint(ranges=((0, 1),)), Checkpoint(ranges=((0, 1 << 63),))
    lines = header_line(header) + checkpoint_line(sound) + checkpoint_line(impossible)

    assert parse_journal(lines) == (header, sound)
