"""The driver and real nodes, each with its engine and its folder, in one process without Ray."""

import asyncio
import json
import logging
import os
import threading

import pytest

import aioresilient
from aioresilient import errors
from aioresilient._cluster.messages import NodeState
from aioresilient._sources import local
from tests.support.data import KiB, MiB, blob, read_tree, sha256
from tests.support.local_nodes import LocalNodes
from tests.support.messages import ignore_range
from tests.support.waiting import async_wait_until

pytestmark = pytest.mark.one_loop

DATA = blob(3 * MiB)
MODEL = {"config.json": b"{}", "model.safetensors": DATA}


@pytest.fixture
def to(tmp_path):
    return tmp_path / "{node_id}"


def files_in(folder):
    return {path: data for path, data in read_tree(folder).items() if ".aioresilient" not in path}


def assert_copies(result, files):
    for node in result.nodes.values():
        assert node.error is None
        assert files_in(node.path) == files


def manifest_of(*files):
    return aioresilient.Manifest.from_json(json.dumps({"files": files}))


def stall_after_two_chunks(server, until):
    # By a range's end, since a range of a file without a digest starts inside the chunk before.
    return server.bend(when=lambda request: request.range[1] > 2 * MiB, stall_after=0, until=until)


async def test_files_of_every_size_leave_the_origin_once(hub, to, monkeypatch):
    monkeypatch.setattr("aioresilient._cluster.transfer._OPEN_FILES", 2)
    files = {f"{n}.bin": blob(size, n) for n, size in enumerate([2 * MiB] * 5 + [300 * KiB] * 9)}
    files |= {f"small/{n}.json": blob(KiB, n) for n in range(300)} | {"empty": b""}
    hub.add("org/model", files | {"twin.bin": files["0.bin"]})
    nodes, most_open = LocalNodes(*"abc"), 0

    async def count_open_files(node, method):
        nonlocal most_open
        store = nodes.running[node].node._store
        most_open = max(most_open, len(store._open) if store else 0)

    nodes.before = count_open_files
    result = await nodes.prefetch("org/model", to)
    assert_copies(result, files | {"twin.bin": files["0.bin"]})
    assert result.origin_bytes == hub.file_bytes() == sum(map(len, files.values()))
    assert most_open == 2
    assert [nodes.calls.count(("a", method)) for method in ("run", "meet", "close")] == [1, 1, 0]


@pytest.mark.parametrize("framing", [{}, {"framing": "chunked"}], ids=["sized", "unsized"])
@pytest.mark.parametrize("digest", [{}, {"sha256": sha256(blob(5 * MiB))}], ids=["etag", "digest"])
async def test_a_file_that_cannot_be_split_is_not_read_again_for_a_late_node(
    server, to, framing, digest
):
    data = blob(5 * MiB)
    server.bend(ignore_range, **framing)
    manifest = manifest_of({"path": "a.bin", "urls": [server.put("a.bin", data)], **digest})
    assert (await LocalNodes("a", "b").prefetch(manifest, to)).origin_bytes == len(data)
    server.reset()
    result = await LocalNodes("late", "b").prefetch(manifest, to)
    assert_copies(result, {"a.bin": data})
    assert result.origin_bytes == 0
    assert len(server.requests) <= 2  # The driver's probe, which asks an unsized file twice.


async def test_a_file_that_cannot_be_split_is_read_again_once_it_has_changed(server, to):
    server.bend(ignore_range)
    url = server.put("a.bin", DATA)
    await LocalNodes("a", "b").prefetch(url, f"{to}/")
    server.put("a.bin", DATA[::-1])
    result = await LocalNodes("late", "a", "b").prefetch(url, f"{to}/")
    assert [node.path.read_bytes() == DATA[::-1] for node in result.nodes.values()] == [True] * 3
    assert result.origin_bytes == len(DATA)


async def test_a_copied_twin_of_a_file_that_cannot_be_split_is_no_read_of_the_origin(server, to):
    server.bend(ignore_range)
    twins = [
        {"path": path, "urls": [server.put(path, DATA)], "size": len(DATA), "sha256": sha256(DATA)}
        for path in ("a.bin", "b.bin")
    ]
    result = await LocalNodes("a", "b").prefetch(manifest_of(*twins), to)
    assert_copies(result, {"a.bin": DATA, "b.bin": DATA})
    assert result.origin_bytes == len(DATA)


async def test_a_fresh_start_in_a_shared_folder_keeps_what_this_call_has_fetched(server, tmp_path):
    server.bend(ignore_range, framing="chunked")
    whole = {"path": "a.bin", "urls": [server.put("a.bin", DATA)], "sha256": sha256(DATA)}
    absent = {"path": "b.bin", "urls": [f"{server.url}/b.bin"], "size": 1, "sha256": sha256(b"b")}
    nodes, shared = LocalNodes("a", "b"), tmp_path / "shared"
    with pytest.raises(errors.NotFoundError):  # It leaves the first file staged.
        await nodes.prefetch(manifest_of(whole, absent), shared)

    async def let_the_other_node_write(node, method):
        if (node, method) == ("a", "run") and len(nodes.running) == 2:
            await async_wait_until(lambda: nodes.running["b"].node._writing)

    nodes.before = let_the_other_node_write
    result = await nodes.prefetch(manifest_of(whole), shared, fresh=True)
    assert_copies(result, {"a.bin": DATA})
    assert [node.origin_bytes for node in result.nodes.values()] == [len(DATA), 0]
    assert os.listdir(tmp_path) == ["shared"]


async def test_a_local_copy_that_hangs_fails_its_node_and_stops_no_other(hub, to, monkeypatch):
    hub.add("org/model", MODEL)
    await aioresilient.prefetch("org/model", cache_dir=to.parent / "cache-hung")

    async def hang(*arguments):
        await asyncio.Future()

    monkeypatch.setattr(local.LocalReader, "open", hang)
    result = await LocalNodes("hung", "well").prefetch(
        "org/model", to, cache_dir=to.parent / "cache-{node_id}", stall_timeout=2
    )
    assert files_in(result.nodes["well"].path) == MODEL
    assert isinstance(result.nodes["hung"].error, errors.DiskError)
    assert "has not answered" in str(result.nodes["hung"].error)


async def test_a_neighbour_that_freezes_while_it_sends_is_replaced(hub, to):
    hub.add("org/model", MODEL)
    await LocalNodes("frozen").prefetch("org/model", to)
    nodes = LocalNodes("frozen", "a", "b")

    async def freeze(node, method):
        if node == "frozen" and (node, "send") in nodes.calls:
            await asyncio.Future()

    nodes.before = freeze
    result = await nodes.prefetch("org/model", to, stall_timeout=2)
    assert [files_in(result.nodes[node].path) for node in "ab"] == [MODEL] * 2
    assert result.origin_bytes == sum(map(len, MODEL.values()))


async def test_a_local_copy_spares_the_origin_unless_it_is_corrupt(hub, to):
    hub.add("org/model", MODEL)
    snapshot = await aioresilient.prefetch("org/model", cache_dir=to.parent / "cache-a")
    (snapshot / "config.json").write_bytes(b"[]")
    cache_dir = to.parent / "cache-{node_id}"
    result = await LocalNodes("a", "b").prefetch("org/model", to, cache_dir=cache_dir)
    assert_copies(result, MODEL)
    assert result.origin_bytes == 2


async def test_a_read_that_ends_as_its_node_finishes_is_no_refusal(hub, to):
    """The node gets the chunk from a neighbour, while the origin has yet to answer it."""
    hub.add("org/model", {"model.safetensors": DATA})
    nodes, go_on, reads = LocalNodes("a", "b"), threading.Event(), []
    await nodes.prefetch("org/model", to.parent / "a")
    stall = hub.cdn.bend(stall_after=0, until=go_on)

    async def read_first(node, method):
        if (node, method) == ("b", "meet"):
            reads.append(asyncio.create_task(nodes.running["b"].node.read(0)))
            await async_wait_until(lambda: stall.hits)

    nodes.before = read_first
    assert_copies(await nodes.prefetch("org/model", to), {"model.safetensors": DATA})
    assert await reads[0] is False
    finished = nodes.running["b"].node
    assert await finished.read(0) is False
    assert (await finished.report(NodeState.DONE, 0)).state is NodeState.DONE
    go_on.set()


async def test_a_partial_file_of_another_version_is_not_resumed(server, to):
    url, go_on = server.put("a.bin", DATA), threading.Event()
    stall = stall_after_two_chunks(server, until=go_on)
    nodes = LocalNodes("a")
    first = asyncio.create_task(nodes.prefetch(url, f"{to}/"))
    await async_wait_until(lambda: stall.hits and nodes.running["a"].node._snapshot().held)
    first.cancel()
    await asyncio.wait([first])
    assert list(to.parent.rglob("*.journal"))
    go_on.set()

    server.put("a.bin", DATA[::-1])
    result = await nodes.prefetch(url, f"{to}/")
    assert result.nodes["a"].path.read_bytes() == DATA[::-1]


async def test_a_partial_file_that_is_removed_is_fetched_again(hub, to):
    hub.add("org/model", MODEL)
    go_on, nodes = threading.Event(), LocalNodes("a")
    stall = stall_after_two_chunks(hub.cdn, until=go_on)
    call = asyncio.create_task(nodes.prefetch("org/model", to))
    await async_wait_until(lambda: stall.hits and nodes.running["a"].node._snapshot().held > 1)
    next(to.parent.rglob("*.data")).unlink()
    go_on.set()
    assert_copies(await call, MODEL)


async def test_a_node_without_the_hub_gets_the_files_from_another(hub, to, monkeypatch):
    hub.add("org/model", MODEL)
    await aioresilient.prefetch("org/model")
    await LocalNodes("a").prefetch("org/model", to)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_copies(await LocalNodes("a", "b").prefetch("org/model", to, cache_dir=None), MODEL)


async def test_stale_files_are_named_and_deleted_on_every_node(hub, to, caplog):
    repo = hub.add("org/model", MODEL | {"old.txt": b"old"})
    nodes = LocalNodes("one", "two")
    await nodes.prefetch("org/model", to)
    repo.commit({"old.txt": None})
    with caplog.at_level(logging.WARNING):
        await nodes.prefetch("org/model", to)
    assert any(m.startswith("Node ") and "old.txt" in m for m in caplog.messages)
    assert_copies(await nodes.prefetch("org/model", to, delete=True), MODEL)


async def test_a_limit_on_the_size_holds_for_a_file_whose_size_is_not_told(server, to):
    server.bend(ignore_range, framing="chunked")
    with pytest.raises(errors.ManifestError, match="the limit is 1,048,576"):
        await LocalNodes("a", "b").prefetch(server.put("a.bin", DATA), f"{to}/", max_bytes=MiB)
    assert not files_in(to.parent)


async def test_an_optional_file_that_is_gone_is_not_passed_on(server, to):
    optional = {"path": "b.txt", "urls": [server.put("b.txt", b"b")], "optional": True}
    manifest = manifest_of({"path": "a.txt", "urls": [server.put("a.txt", b"a")]}, optional)
    await LocalNodes("a").prefetch(manifest, to)
    server.remove("b.txt")
    result = await LocalNodes("a", "b").prefetch(manifest, to)
    assert files_in(result.nodes["b"].path) == {"a.txt": b"a"}


async def test_a_folder_that_is_sent_to_its_own_path_stays_as_it_is(tmp_path):
    (tmp_path / "step.txt").write_bytes(b"100")
    assert_copies(await LocalNodes("a", "b").prefetch(tmp_path, tmp_path), {"step.txt": b"100"})


def manifest_at(base, files, **fields):
    return aioresilient.Manifest.from_json(json.dumps({"base": base, "files": files, **fields}))


@pytest.mark.parametrize("prefer", [True, False])
async def test_each_mirror_is_tried_alone_after_wrong_bytes(prefer, make_server, to, caplog):
    source, *mirrors = servers = [make_server() for _ in range(4)]
    for server in servers:
        server.put("m/a", DATA if server is mirrors[-1] else DATA[::-1])
    source.refuse(403)
    mirrors[-1].refuse(404, when=lambda _: "has wrong bytes" not in caplog.text)
    entry = {"path": "a", "size": len(DATA), "sha256": sha256(DATA)}
    result = await LocalNodes("a", "b").prefetch(
        manifest_at(f"{source.url}/m", [entry]),
        to,
        mirrors=[f"{mirror.url}/m/" for mirror in mirrors],
        prefer_mirrors=prefer,
    )
    assert_copies(result, {"a": DATA})
    assert f"read from {mirrors[0].url}/m has wrong bytes" in caplog.text


async def test_a_file_without_a_digest_can_come_from_a_mirror(make_server, to):
    source, mirror = make_server(), make_server()
    source.put("m/a", DATA)
    mirror.put("m/a", DATA)
    result = await LocalNodes("a", "b").prefetch(
        manifest_at(f"{source.url}/m", ["a"]), to, mirrors=[f"{mirror.url}/m/"], prefer_mirrors=True
    )
    assert_copies(result, {"a": DATA})
    assert source.bytes_sent < KiB


async def test_a_late_joiner_gets_a_mirrored_file_without_a_digest_from_a_node(make_server, to):
    source, mirror = make_server(), make_server()
    url, mirrors = source.put("a", DATA), [mirror.put("a", DATA)]
    await LocalNodes("b", "c").prefetch(url, f"{to}/", mirrors=mirrors)
    source.reset()
    mirror.reset()
    await LocalNodes("a", "b", "c").prefetch(url, f"{to}/", mirrors=mirrors)
    assert source.bytes_sent + mirror.bytes_sent < KiB


async def test_delete_removes_a_file_in_the_way_and_an_optional_one_that_is_gone(server, to):
    server.bend(ignore_range)
    optional = {"path": "optional", "optional": True}
    for path in ("v1/data", "v1/optional", "v2/data/x"):
        server.put(path, b"x")
    for version, path in (("v1", "data"), ("v2", "data/x")):
        manifest = manifest_at(f"{server.url}/{version}", [path, optional], name="set")
        result = await LocalNodes("a", "b").prefetch(manifest, to, delete=True)
    assert_copies(result, {"data/x": b"x"})
