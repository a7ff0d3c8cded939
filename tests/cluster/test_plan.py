"""The pure plan: chunks, the mesh, the driver's half and a node's half."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioresilient._cluster import chunks
from aioresilient._cluster.chunks import LANES
from aioresilient._cluster.exchange import Exchange
from aioresilient._cluster.mesh import Mesh
from aioresilient._cluster.spread import ORIGIN_READS, Spread, report_interval
from aioresilient._model.ranges import RangeSet

file_sizes = st.lists(st.integers(0, 400), max_size=40).map(lambda sizes: dict(enumerate(sizes)))


@given(file_sizes, st.integers(1, 100))
def test_chunks_hold_every_byte_once_and_none_is_over_the_limit(sizes, limit):
    cut = chunks.cut(sizes, limit)
    spans = {}
    for chunk in cut:
        assert chunks.length(chunk) <= limit
        for file, start, end in chunk:
            spans.setdefault(file, RangeSet()).add(start, end)
    assert {file: ranges.prefix for file, ranges in spans.items()} == sizes
    assert sum(map(chunks.length, cut)) == sum(sizes.values())


def test_small_files_travel_in_batches():
    assert len(chunks.cut(dict.fromkeys(range(10_000), 16 << 10), 4 << 20)) == 40


@given(st.integers(0, 1 << 42), st.integers(75 << 20, 1 << 40))
def test_all_that_a_node_sends_and_receives_fits_in_a_third_of_its_store(total, store):
    assert 0 < 2 * LANES * chunks.chunk_size(total, store) <= store / 3


def test_rounds_bound_the_large_files_that_are_open_at_once():
    sizes = {file: 1000 if file % 2 else 1 for file in range(900)}
    rounds = list(chunks.rounds(sizes, 10))
    assert [sum(size > 10 for size in group.values()) for group in rounds] == [200, 200, 50]
    assert [file for group in rounds for file in group] == list(sizes)


@given(st.integers(2, 120), st.randoms(use_true_random=False))
def test_the_mesh_stays_connected_and_even_whoever_leaves(count, chance):
    mesh, nodes = Mesh(), [f"n{number}" for number in range(count)]
    for node in nodes:
        mesh.add(node)
    for node in chance.sample(nodes, chance.randint(0, count - 2)):
        mesh.remove(node)
        nodes.remove(node)
    lanes = {node: mesh.neighbours(node) for node in nodes}
    for lane in range(LANES):  # So each node also serves exactly LANES lanes.
        assert sorted(peers[lane] for peers in lanes.values()) == sorted(nodes)
    reached = [nodes[0]]
    for node in reached:
        assert node not in lanes[node]
        reached += set(lanes[node]) - set(reached)
    assert sorted(reached) == sorted(nodes)


def spread_of(count, held):
    spread = Spread(count)
    for node, bits in held.items():
        spread.join(node, bits, 0)
    return spread


def test_only_what_nobody_holds_is_read_and_by_different_nodes():
    assert spread_of(4, {"a": 0b0001, "b": 0b0100}).reads(0) == [("a", 1), ("b", 3)]


def test_what_a_leaver_alone_held_or_was_reading_is_read_again():
    spread = spread_of(3, {"a": 0b011, "b": 0b001})
    assert spread.reads(0) == [("a", 2)]
    spread.leave("a", 1)
    assert spread.reads(1) == [("b", 1), ("b", 2)]


def test_a_leaver_concerns_only_its_neighbours():
    spread = spread_of(1, dict.fromkeys(map(str, range(1000)), 0))
    before = spread.introductions()
    spread.leave("7", 1)
    after = spread.introductions()
    assert set(after) == set(before["7"])
    assert not any("7" in peers for peers in after.values())


def test_a_node_that_cannot_reach_the_origin_is_not_asked_again():
    spread = spread_of(1, {"a": 0, "b": 0})
    for node in "ab":
        assert not spread.stranded
        assert spread.reads(0) == [(node, 0)]
        spread.read_failed(0)
    assert spread.stranded


def test_a_refused_chunk_strands_the_plan_although_later_reads_work():
    spread = spread_of(2, {"a": 0})
    spread.reads(0)
    spread.read_failed(0)
    spread.read_done(1, 1)
    assert spread.stranded


@pytest.mark.parametrize("early", [True, False])
def test_one_node_that_reaches_the_origin_is_enough(early):
    spread = spread_of(8, dict.fromkeys("abcdefgh", 0))
    (_, own), *others = spread.reads(0)
    if early:
        spread.read_done(own, 1)
    for _, chunk in others:
        spread.read_failed(chunk)
        assert not spread.stranded
    if not early:
        spread.read_done(own, 1)
    assert {node for node, _ in spread.reads(2)} == {"a"}


@pytest.mark.parametrize("sound", [0, 20])
def test_an_origin_that_refuses_is_not_tried_by_every_node(sound):
    spread, refusals = spread_of(100, dict.fromkeys(map(str, range(1000)), 0)), 0
    reads = []
    while not spread.stranded:
        reads += spread.reads(0)
        _, chunk = reads.pop(0)
        if chunk < sound:
            spread.read_done(chunk, 1)
        else:
            spread.read_failed(chunk)
            refusals += 1
    assert refusals < 2 * ORIGIN_READS


def test_a_slow_reader_gives_way_to_an_idle_node():
    spread = spread_of(100, dict.fromkeys(map(str, range(40)), 0))
    (slow, late), *others = spread.reads(0)
    for _, chunk in others:
        spread.read_done(chunk, 1)
    spread.reads(1)
    spread.read_done(late, 9)
    assert [node for node, _ in spread.reads(9)] == [str(ORIGIN_READS)] != [slow]


def test_a_node_starves_only_while_another_has_something_for_it():
    spread = spread_of(2, {"a": 0, "b": 0})
    spread.report("a", 0, 50)
    assert spread.starved_for("a", 50) == 0
    spread.report("b", 0b01, 51)
    spread.report("a", 0, 70)
    assert spread.starved_for("a", 70) == 20
    spread.report("a", 0b01, 71)
    assert spread.starved_for("a", 71) == 0


def test_reports_come_no_faster_from_a_larger_cluster():
    assert 10_000 / report_interval(10_000) == 100 / report_interval(100)


def test_an_overdue_chunk_is_asked_of_one_other_neighbour():
    node = Exchange("me", 1, 0)
    node.meet(["a", "a", "b", "c"])
    for peer in "abc":
        node.learn(peer, 1)
    assert node.requests(0) == [(0, "a", 0)]
    assert node.requests(1) == []
    assert node.requests(60) == [(2, "b", 0)]
    assert node.requests(600) == []


def test_a_request_to_a_former_neighbour_is_dropped_and_made_anew():
    node = Exchange("me", 1, 0)
    node.meet(["a", "b"])
    node.learn("a", 1)
    assert node.requests(0) == [(0, "a", 0)]
    node.learn("b", 1)
    assert node.meet(["c", "b"]) == [0]
    assert node.requests(0) == [(1, "b", 0)]


@given(st.integers(1, 14), st.integers(0, 40), st.integers(0, 2**32))
def test_every_survivor_gets_everything_in_any_order_of_events(count, size, seed):
    chance, spread = random.Random(seed), Spread(size)
    nodes, lanes, flights, reads, deaths = {}, {}, [], [], 0
    latecomers = [f"n{number}" for number in range(count)]

    for now in range(100_000):
        if latecomers and (not nodes or chance.random() < 0.3):
            name = latecomers.pop()
            nodes[name] = Exchange(name, size, chance.getrandbits(size) * (chance.random() < 0.2))
            spread.join(name, nodes[name].held, now)
        elif len(nodes) > 1 and chance.random() < 0.02:
            name, deaths = chance.choice(list(nodes)), deaths + 1
            spread.leave(name, now)
            del nodes[name]
            flights = [flight for flight in flights if name not in flight[:2]]
        for name, peers in spread.introductions().items():
            dropped, lanes[name] = nodes[name].meet(peers), peers
            flights = [f for f in flights if f[1] != name or f[2] not in dropped]
        for name, chunk in spread.reads(now):
            reads.append(chunk)
            flights.append((None, name, None, chunk))

        name = chance.choice(list(nodes))
        node = nodes[name]
        spread.report(name, node.held, now)
        for peer in lanes[name]:
            node.learn(peer, nodes[peer].held)
        for lane, peer, chunk in node.requests(now):
            assert (nodes[peer].held & ~node.held) >> chunk & 1
            flights.append((peer, name, lane, chunk))
        assert sum(f[0] is None for f in flights) <= ORIGIN_READS
        assert sum(f[0] is not None and f[1] == name for f in flights) <= LANES

        if flights:
            peer, name, lane, chunk = flights.pop(chance.randrange(len(flights)))
            if peer is not None and chance.random() < 0.1:
                nodes[name].failed(lane)
                continue
            nodes[name].gain(chunk)
            if peer is None:
                spread.read_done(chunk, now)
            else:
                nodes[name].answered(lane, now)
        if not latecomers and all(node.held == spread.everything for node in nodes.values()):
            break

    assert all(node.held == spread.everything for node in nodes.values())
    assert deaths or len(reads) == len(set(reads))
