"""The pure plan: chunks, the mesh, the driver's half and a node's half."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioresilient._cluster import chunks
from aioresilient._cluster.chunks import CHANNELS
from aioresilient._cluster.coordinator import ORIGIN_READS, Coordinator, report_interval
from aioresilient._cluster.mesh import Mesh
from aioresilient._cluster.picker import ChunkPicker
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
    assert 0 < 2 * CHANNELS * chunks.chunk_size(total, store) <= store / 3


@given(st.integers(2, 120), st.randoms(use_true_random=False))
def test_the_mesh_stays_connected_and_even_whoever_leaves(count, chance):
    mesh, nodes = Mesh(), [f"n{number}" for number in range(count)]
    for node in nodes:
        mesh.add(node)
    for node in chance.sample(nodes, chance.randint(0, count - 2)):
        mesh.remove(node)
        nodes.remove(node)
    channels = {node: mesh.neighbours(node) for node in nodes}
    for channel in range(CHANNELS):  # So each node also serves exactly CHANNELS channels.
        assert sorted(peers[channel] for peers in channels.values()) == sorted(nodes)
    reached = [nodes[0]]
    for node in reached:
        assert node not in channels[node]
        reached += set(channels[node]) - set(reached)
    assert sorted(reached) == sorted(nodes)


def coordinator_of(count, held):
    coordinator = Coordinator(count)
    for node, bits in held.items():
        coordinator.join(node, bits, 0)
    return coordinator


def test_only_what_nobody_holds_is_read_and_by_different_nodes():
    assert coordinator_of(4, {"a": 0b0001, "b": 0b0100}).reads(0) == [("a", 1), ("b", 3)]


def test_what_a_leaver_alone_held_or_was_reading_is_read_again():
    coordinator = coordinator_of(3, {"a": 0b011, "b": 0b001})
    assert coordinator.reads(0) == [("a", 2)]
    coordinator.leave("a", 1)
    assert coordinator.reads(1) == [("b", 1), ("b", 2)]


def test_a_leaver_concerns_only_its_neighbours():
    coordinator = coordinator_of(1, dict.fromkeys(map(str, range(1000)), 0))
    before = coordinator.introductions()
    coordinator.leave("7", 1)
    after = coordinator.introductions()
    assert set(after) == set(before["7"])
    assert not any("7" in peers for peers in after.values())


def test_a_node_that_cannot_reach_the_origin_is_not_asked_again():
    coordinator = coordinator_of(1, {"a": 0, "b": 0})
    for node in "ab":
        assert not coordinator.stranded
        assert coordinator.reads(0) == [(node, 0)]
        coordinator.read_failed(0)
    assert coordinator.stranded


def test_a_refused_chunk_strands_the_plan_although_later_reads_work():
    coordinator = coordinator_of(2, {"a": 0})
    coordinator.reads(0)
    coordinator.read_failed(0)
    coordinator.read_done(1, 1)
    assert coordinator.stranded


@pytest.mark.parametrize("early", [True, False])
def test_one_node_that_reaches_the_origin_is_enough(early):
    coordinator = coordinator_of(8, dict.fromkeys("abcdefgh", 0))
    (_, own), *others = coordinator.reads(0)
    if early:
        coordinator.read_done(own, 1)
    for _, chunk in others:
        coordinator.read_failed(chunk)
        assert not coordinator.stranded
    if not early:
        coordinator.read_done(own, 1)
    assert {node for node, _ in coordinator.reads(2)} == {"a"}


@pytest.mark.parametrize("sound", [0, 20])
def test_an_origin_that_refuses_is_not_tried_by_every_node(sound):
    coordinator, refusals = coordinator_of(100, dict.fromkeys(map(str, range(1000)), 0)), 0
    reads = []
    while not coordinator.stranded:
        reads += coordinator.reads(0)
        _, chunk = reads.pop(0)
        if chunk < sound:
            coordinator.read_done(chunk, 1)
        else:
            coordinator.read_failed(chunk)
            refusals += 1
    assert refusals < 2 * ORIGIN_READS


def test_a_slow_reader_gives_way_to_an_idle_node():
    coordinator = coordinator_of(100, dict.fromkeys(map(str, range(40)), 0))
    (slow, late), *others = coordinator.reads(0)
    for _, chunk in others:
        coordinator.read_done(chunk, 1)
    coordinator.reads(1)
    coordinator.read_done(late, 9)
    assert [node for node, _ in coordinator.reads(9)] == [str(ORIGIN_READS)] != [slow]


def test_a_node_starves_only_while_another_has_something_for_it():
    coordinator = coordinator_of(2, {"a": 0, "b": 0})
    coordinator.report("a", 0, 50)
    assert coordinator.starved_for("a", 50) == 0
    coordinator.report("b", 0b01, 51)
    coordinator.report("a", 0, 70)
    assert coordinator.starved_for("a", 70) == 20
    coordinator.report("a", 0b01, 71)
    assert coordinator.starved_for("a", 71) == 0


def test_a_node_is_given_and_asks_for_only_the_chunks_that_it_can_take():
    coordinator = coordinator_of(3, {"a": 0, "b": 0b001})
    coordinator.report("a", 0, 50, wanted=0b100)
    coordinator.report("b", 0b001, 50, wanted=0)
    assert coordinator.reads(50) == [("a", 2)]
    assert coordinator.starved_for("a", 50) == 0

    node = ChunkPicker("a", 3, 0)
    node.wanted = 0b100
    node.meet(["b", "b"])
    node.learn("b", 0b111)
    assert node.requests(0) == [(0, "b", 2)]


def test_reports_come_no_faster_from_a_larger_cluster():
    assert 10_000 / report_interval(10_000) == 100 / report_interval(100)


def test_an_overdue_chunk_is_asked_of_one_other_neighbour():
    node = ChunkPicker("me", 1, 0)
    node.meet(["a", "a", "b", "c"])
    for peer in "abc":
        node.learn(peer, 1)
    assert node.requests(0) == [(0, "a", 0)]
    assert node.requests(1) == []
    assert node.requests(60) == [(2, "b", 0)]
    assert node.requests(600) == []


def test_a_request_to_a_former_neighbour_is_dropped_and_made_anew():
    node = ChunkPicker("me", 1, 0)
    node.meet(["a", "b"])
    node.learn("a", 1)
    assert node.requests(0) == [(0, "a", 0)]
    node.learn("b", 1)
    assert node.meet(["c", "b"]) == [0]
    assert node.requests(0) == [(1, "b", 0)]


@given(st.integers(1, 14), st.integers(0, 40), st.integers(0, 2**32))
def test_every_survivor_gets_everything_in_any_order_of_events(count, size, seed):
    chance, coordinator = random.Random(seed), Coordinator(size)
    nodes, channels, flights, reads, deaths = {}, {}, [], [], 0
    latecomers = [f"n{number}" for number in range(count)]

    for now in range(100_000):
        if latecomers and (not nodes or chance.random() < 0.3):
            name = latecomers.pop()
            nodes[name] = ChunkPicker(
                name, size, chance.getrandbits(size) * (chance.random() < 0.2)
            )
            coordinator.join(name, nodes[name].held, now)
        elif len(nodes) > 1 and chance.random() < 0.02:
            name, deaths = chance.choice(list(nodes)), deaths + 1
            coordinator.leave(name, now)
            del nodes[name]
            flights = [flight for flight in flights if name not in flight[:2]]
        for name, peers in coordinator.introductions().items():
            dropped, channels[name] = nodes[name].meet(peers), peers
            flights = [f for f in flights if f[1] != name or f[2] not in dropped]
        for name, chunk in coordinator.reads(now):
            reads.append(chunk)
            flights.append((None, name, None, chunk))

        name = chance.choice(list(nodes))
        node = nodes[name]
        coordinator.report(name, node.held, now)
        for peer in channels[name]:
            node.learn(peer, nodes[peer].held)
        for channel, peer, chunk in node.requests(now):
            assert (nodes[peer].held & ~node.held) >> chunk & 1
            flights.append((peer, name, channel, chunk))
        assert sum(f[0] is None for f in flights) <= ORIGIN_READS
        assert sum(f[0] is not None and f[1] == name for f in flights) <= CHANNELS

        if flights:
            peer, name, channel, chunk = flights.pop(chance.randrange(len(flights)))
            if peer is not None and chance.random() < 0.1:
                nodes[name].failed(channel)
                continue
            nodes[name].held |= 1 << chunk
            if peer is None:
                coordinator.read_done(chunk, now)
            else:
                nodes[name].answered(channel, now)
        if not latecomers and all(node.held == coordinator.everything for node in nodes.values()):
            break

    assert all(node.held == coordinator.everything for node in nodes.values())
    assert deaths or len(reads) == len(set(reads))
