"""Tests on one real Ray cluster. `test_ray.py` runs them in the namespace that they need.

To pick one: unshare --map-root-user --net --mount pytest tests/cluster/on_ray.py -k cancel
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from unittest import mock

import pytest

import aioresilient
from aioresilient import errors, sync
from aioresilient._store.journal import parse_journal
from aioresilient.integrations.ray import prefetch_cluster, prefetch_cluster_sync
from tests.support.data import KiB, MiB, blob, read_tree, sha256
from tests.support.messages import corrupt, ignore_range
from tests.support.processes import Child, run_cli
from tests.support.ray_cluster import LocalCluster
from tests.support.waiting import async_wait_until, wait_until

pytestmark = pytest.mark.one_loop

WEIGHTS = "model.safetensors"
MODEL = {"config.json": b"{}", WEIGHTS: blob(72 * MiB)}
SMALL_MODEL = {"config.json": b"{}", WEIGHTS: blob(8 * MiB)}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(nodes=3) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _no_actor_is_left(cluster):
    yield
    wait_until(lambda: not live_actors(), timeout=30)


@pytest.fixture
def to(tmp_path):
    yield tmp_path / "{node_id}"
    shutil.rmtree(tmp_path)


def live_actors():
    import ray._private.state

    actors = ray._private.state.actors().values()
    return {a["Address"]["NodeID"]: a["Pid"] for a in actors if a["State"] != "DEAD"}


def size_of(files):
    return sum(map(len, files.values()))


def files_in(folder):
    return {path: data for path, data in read_tree(folder).items() if ".aioresilient" not in path}


def assert_copies(result, files, nodes):
    assert {node for node, each in result.nodes.items() if each.path} == set(nodes)
    for node in nodes:
        assert files_in(result.nodes[node].path) == files


def hold_back(hub, offset):
    """Reads of the weights from `offset` on get no answer until the event is set."""
    go_on = threading.Event()
    hub.cdn.bend(when=lambda r: r.range and r.range[0] >= offset, stall_after=0, until=go_on)
    return go_on


async def start_and_reach(share, *arguments, **options):
    seen = []
    task = asyncio.create_task(prefetch_cluster(*arguments, progress=seen.append, **options))
    await async_wait_until(
        lambda: task.done() or (seen and seen[-1].bytes_done > share * (seen[-1].bytes_total or 1))
    )
    return task


async def test_every_cache_is_filled_from_one_read_of_the_origin(cluster, hub, to):
    from huggingface_hub import snapshot_download

    files = {
        WEIGHTS: blob(160 * MiB),  # More than a node's object store.
        "twin.safetensors": blob(5 * MiB, 1),
        "again/twin.safetensors": blob(5 * MiB, 1),
        "empty.txt": b"",
        **{f"small/{number}.json": blob(KiB, number) for number in range(300)},
    }
    repo = hub.add("org/model", files, private=True)
    seen = []
    result = await prefetch_cluster(
        "org/model", cache_dir=to, token=hub.token, progress=seen.append
    )

    assert_copies(result, files, cluster.ids)
    distinct = size_of(files) - 5 * MiB
    assert result.origin_bytes == distinct <= hub.file_bytes() <= 1.05 * distinct
    assert 2 * distinct <= result.peer_bytes <= 2.5 * distinct
    assert len(hub.matching("/tree/")) == 1
    for node in cluster.ids:
        found = snapshot_download("org/model", cache_dir=to.parent / node, local_files_only=True)
        assert Path(found) == result.nodes[node].path
        assert Path(found).name == repo.sha
    assert not list(to.parent.rglob(".aioresilient/*"))

    done = [progress.bytes_done for progress in seen]
    assert done == sorted(done)
    assert len(set(done)) > 3
    assert done[-1] == seen[-1].bytes_total == 3 * size_of(files)
    assert seen[-1].files_done == seen[-1].files_total == 3 * len(files)

    logs = b"".join(path.read_bytes() for path in cluster.logs.rglob("*") if path.is_file())
    assert b"actor_name:Node" in logs
    assert hub.token.encode() not in logs
    assert b"Spilled" not in logs


async def test_a_late_joiner_costs_the_origin_nothing_and_a_killed_node_stops_nobody(
    cluster, hub, to
):
    hub.add("org/model", SMALL_MODEL)
    first = await prefetch_cluster("org/model", to, labels={"number": "1"})
    assert_copies(first, SMALL_MODEL, cluster.ids[1:2])
    late = cluster.add()
    hub.reset()
    result = await prefetch_cluster("org/model", to)
    assert_copies(result, SMALL_MODEL, cluster.ids)
    assert hub.file_bytes() == result.origin_bytes == 0

    hub.add("org/other", MODEL)
    go_on = hold_back(hub, 36 * MiB)
    task = await start_and_reach(0.45, "org/other", to / "other")
    cluster.kill(late)
    go_on.set()
    with pytest.raises(errors.UnavailableError, match=f"1 of 4 nodes failed .{late}.*it died"):
        await task
    for node in cluster.ids:
        assert files_in(to.parent / node / "other") == MODEL
    assert hub.file_bytes() <= 1.3 * size_of(MODEL)  # What it was reading is read again.


async def test_a_cancel_leaves_no_actor_and_the_next_call_resumes(cluster, hub, to):
    hub.add("org/model", MODEL)
    hold_back(hub, 36 * MiB)
    task = await start_and_reach(0.45, "org/model", to)
    assert len(live_actors()) == 3
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not list(to.parent.rglob(WEIGHTS))
    assert not list(to.parent.rglob("*.lock"))
    await async_wait_until(lambda: not live_actors(), timeout=30)

    hub.cdn.unbend()
    result = await prefetch_cluster("org/model", to)
    assert_copies(result, MODEL, cluster.ids)
    assert result.origin_bytes <= 38 * MiB


async def test_a_frozen_node_and_a_full_disk_do_not_stop_the_third(cluster, hub, to):
    healthy, frozen, full = cluster.ids
    hub.add("org/model", MODEL)
    (disk := to.parent / full).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "small", disk], check=True)
    try:
        go_on = hold_back(hub, 36 * MiB)
        task = await start_and_reach(0.3, "org/model", to / "m", stall_timeout=6, check=False)
        os.kill(live_actors()[frozen], signal.SIGSTOP)
        go_on.set()
        result = await task
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert_copies(result, MODEL, [healthy])
    assert "did not answer for 6 s" in str(result.nodes[frozen].error)
    assert isinstance(result.nodes[full].error, errors.DiskError)


async def test_nodes_that_share_a_folder_write_one_copy_even_if_the_writer_dies(cluster, hub, to):
    hub.add("org/model", MODEL)
    go_on = hold_back(hub, 36 * MiB)
    task = await start_and_reach(0.45, "org/model", to.parent / "shared", check=False)
    [journal] = to.parent.rglob("*.journal")
    await async_wait_until(lambda: parse_journal(journal.read_bytes())[1].total > 34 * MiB)
    [marker] = to.parent.glob(".*.tmp")
    writer = marker.read_text()
    os.kill(live_actors()[writer], signal.SIGKILL)
    go_on.set()
    result = await task
    assert_copies(result, MODEL, set(cluster.ids) - {writer})
    assert result.peer_bytes == 0
    assert os.listdir(to.parent) == ["shared"]
    assert result.origin_bytes <= 1.1 * size_of(MODEL)


async def test_a_rotten_copy_on_one_node_is_not_published_on_others(cluster, hub, to):
    hub.add("org/model", SMALL_MODEL)
    rotten, *others = cluster.ids
    snapshot = await aioresilient.prefetch("org/model", cache_dir=to.parent / rotten)
    (snapshot / WEIGHTS).write_bytes(bytes(8 * MiB))
    (snapshot / "config.json").write_bytes(b"[]")
    result = await prefetch_cluster("org/model", cache_dir=to)
    for node in others:
        assert files_in(result.nodes[node].path) == SMALL_MODEL
    assert result.origin_bytes == size_of(SMALL_MODEL)


async def test_a_node_that_is_fetching_by_itself_is_not_waited_for(cluster, hub, to):
    hub.add("org/model", SMALL_MODEL)
    busy, free, _ = cluster.ids
    go_on = threading.Event()
    stall = hub.cdn.bend(stall_after=0, until=go_on, when=lambda r: "slow" in r.headers.values())
    headers = {hub.cdn.url: {"X-Who": "slow"}}
    async with aioresilient.Client(headers=headers) as client:
        alone = asyncio.create_task(client.prefetch("org/model", cache_dir=to.parent / busy))
        await async_wait_until(lambda: stall.hits)
        task = asyncio.create_task(prefetch_cluster("org/model", cache_dir=to))
        await async_wait_until((to.parent / free / "models--org--model/refs/main").exists)
        alone.cancel()
        result = await task
    assert_copies(result, SMALL_MODEL, cluster.ids)
    assert result.nodes[busy].origin_bytes <= 2


def test_servers_that_list_nothing_are_read_once_too(cluster, make_server, to, monkeypatch):
    monkeypatch.setattr("aioresilient._cluster.transfer._OPEN_FILES", 1)
    files = {"parts.bin": blob(9 * MiB, 1), "whole.bin": blob(9 * MiB, 2), "note.txt": b"hello"}
    usual, simple = make_server(), make_server()
    simple.bend(ignore_range, framing="chunked")
    listed = [
        {"path": "parts.bin", "urls": [usual.put("parts.bin", files["parts.bin"])]},
        {"path": "note.txt", "urls": [usual.put("note.txt", files["note.txt"])]},
        {"path": "whole.bin", "urls": [simple.put("whole.bin", files["whole.bin"])]},
        {"path": "absent.txt", "urls": [f"{usual.url}/absent.txt"], "optional": True},
    ]
    manifest = aioresilient.Manifest.from_json(json.dumps({"files": listed}))
    result = prefetch_cluster_sync(manifest, to, fresh=True)
    assert_copies(result, files, cluster.ids)
    assert result.origin_bytes == size_of(files)
    assert sum(node.origin_bytes > MiB for node in result.nodes.values()) >= 2


def test_a_late_node_gets_a_file_that_cannot_be_split_from_another(cluster, server, to):
    data = SMALL_MODEL[WEIGHTS]
    server.bend(ignore_range, framing="chunked")
    url = server.put(WEIGHTS, data)
    assert prefetch_cluster_sync(url, f"{to}/", labels={"number": "2"}).origin_bytes == len(data)
    result = prefetch_cluster_sync(url, f"{to}/")
    assert [node.path.read_bytes() == data for node in result.nodes.values()] == [True] * 3
    assert result.origin_bytes == 0


def test_what_every_node_warns_of_is_logged_once_on_the_driver(cluster, hub, to, caplog, capfd):
    repo = hub.add("org/model", {"config.json": b"{}", "old.txt": b"old"})
    for node in cluster.ids:
        sync.prefetch("org/model", to.parent / node)
    repo.commit({"old.txt": None})
    prefetch_cluster_sync("org/model", to)
    assert sum("old.txt" in message for message in caplog.messages) == 1
    assert "old.txt" not in capfd.readouterr().err


def test_a_source_that_refuses_or_lies_ends_the_call_with_its_own_error(cluster, hub, server, to):
    hub.add("org/gated", SMALL_MODEL, gated=True)
    with pytest.raises(errors.AccessDeniedError, match=r"^(?!.*nodes failed)"):
        prefetch_cluster_sync("org/gated", to, token=hub.outsider_token)
    with pytest.raises(errors.NotFoundError, match="no live Ray node has number=9"):
        prefetch_cluster_sync("org/gated", to, labels={"number": "9"})

    data = SMALL_MODEL[WEIGHTS]
    listed = {"path": WEIGHTS, "urls": [server.put(WEIGHTS, data)], "sha256": sha256(data)}
    manifest = aioresilient.Manifest.from_json(json.dumps({"files": [listed]}))
    server.bend(corrupt)
    with pytest.raises(errors.IntegrityError, match=sha256(data)):
        prefetch_cluster_sync(manifest, to, labels={"number": "0"})
    assert not [path for path in to.parent.rglob("*") if path.suffix in (".data", ".safetensors")]

    listed["urls"].insert(0, hub.put(WEIGHTS, data))  # A sound mirror beside the one that lies.
    manifest = aioresilient.Manifest.from_json(json.dumps({"files": [listed]}))
    result = prefetch_cluster_sync(manifest, to, labels={"number": "0"})
    assert_copies(result, {WEIGHTS: data}, cluster.ids[:1])


def test_one_absent_file_ends_the_call_although_the_others_arrive(cluster, hub, to):
    hub.add("org/model", SMALL_MODEL)
    hub.refuse(404, when="/config.json")
    hub.cdn.bend(delay=0.5)
    with pytest.raises(errors.NotFoundError, match=r"config\.json"):
        prefetch_cluster_sync("org/model", to, labels={"number": "0"}, timeout=60)


def test_nodes_that_name_their_own_file_in_one_folder_each_get_it(cluster, server, to):
    data = SMALL_MODEL[WEIGHTS]
    result = prefetch_cluster_sync(server.put(WEIGHTS, data), f"{to}.bin")
    assert files_in(to.parent) == {f"{node}.bin": data for node in cluster.ids}
    assert result.origin_bytes == len(data)


def test_every_node_that_shares_a_full_disk_says_that_it_is_full(cluster, hub, to):
    hub.add("org/model", SMALL_MODEL)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "full", to.parent], check=True)
    try:
        (to.parent / "filler").write_bytes(bytes(4 * KiB))
        result = prefetch_cluster_sync("org/model", to.parent / "m", stall_timeout=6, check=False)
        assert os.listdir(to.parent) == ["filler"]
    finally:
        subprocess.run(["umount", "--lazy", to.parent], check=True)
    assert all("is too full" in str(node.error) for node in result.nodes.values())


@pytest.mark.parametrize("address", [None, "auto", "local"])
def test_no_cluster_is_ever_started(cluster, address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with (
        mock.patch("ray.is_initialized", return_value=False),
        mock.patch("ray.init") as init,
        pytest.raises(errors.UnavailableError, match="cannot join a Ray cluster at 'local'"),
    ):
        prefetch_cluster_sync("org/model", address=address)
    assert not init.called


def test_the_command_and_the_example(cluster, hub, to, request):
    hub.add("org/model", SMALL_MODEL)
    done = run_cli("get", "org/model", "--ray", cluster.address, "--to", to)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == sorted(str(to.parent / node) for node in cluster.ids)
    assert "SIGTERM" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("3 nodes read 8.4 MB from the source and ")
    assert all(files_in(path) == SMALL_MODEL for path in done.stdout.split())

    example = request.config.rootpath / "examples" / "ray_cluster.py"
    with Child([example, "org/model", to], env={"RAY_ADDRESS": cluster.address}) as child:
        stdout, stderr = child.communicate(timeout=120)
    assert child.returncode == 0, stderr
    assert stdout.count("has 2 files") == 3
    assert "0 bytes came from the origin" in stdout


async def test_a_snapshot_without_its_listing_is_refused_with_advice(hub, hub_cache, monkeypatch):
    hub.add("org/model", {"config.json": b"{}"})
    await aioresilient.prefetch("org/model")
    shutil.rmtree(hub_cache / "models--org--model" / "trees")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(errors.NotFoundError, match="without its listing"):
        await prefetch_cluster("org/model")
