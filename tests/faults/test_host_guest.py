"""Odd names, bad listings, unusual callers and storms of cancels."""

import asyncio
import gc
import json
import multiprocessing
import os
import random
import sys

import pytest

import aioresilient
from aioresilient import Client, sync
from aioresilient._tasks.loop import run_on_engine
from aioresilient.errors import ManifestError, NotFoundError
from tests.support import actor
from tests.support.data import KiB, blob, read_tree
from tests.support.targets import make_target
from tests.support.waiting import async_wait_until, wait_until
from tests.support.zygote import fork

NAMES = ["a b.txt", "#1?.txt", "100%.bin", "%2F%20.txt", "a+b&c=d;e", "модель/重み.bin", "[x]*\\y"]
NAMES += ["-rf", ".hidden/.lock", "x.data", "é" * 127, 'say "hi"', "line\nbreak", "dot./ lead"]
FILES = {
    "model.safetensors": blob(600 * KiB),
    "other.bin": blob(400 * KiB, 1),
    "config.json": b"{}",
}


@pytest.mark.parametrize("kind", ["cache", "new-folder", "old-folder", "new-folder-no-digest"])
def test_any_legal_name_is_the_same_on_disk(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, {name: blob(99, name) for name in NAMES})
    target.get()
    assert target.found() == target.files


def test_a_destination_may_have_any_legal_name(hub, tmp_path):
    hub.add("org/model", FILES)
    for name in ["é" * 127, "[a]*", os.fsdecode(b"\xff")] if sys.platform == "linux" else ["[a]*"]:
        assert read_tree(sync.prefetch("org/model", tmp_path / name)) == FILES
    assert not list(tmp_path.glob(".*"))


def listed(path, oid="0" * 40):
    return {"type": "file", "path": path, "size": 2, "oid": oid}


BAD_LISTINGS = {
    "absolute": [listed("/a")],
    "climbs": [listed("a/../../b")],
    "repeats": [listed("a"), listed("a", "1" * 40)],
    "clashes": [listed("a"), listed("a/b")],
    "ours": [listed(".aioresilient/records")],
    "not-hex": [listed("a", "../" * 13 + "x")],
}


@pytest.mark.parametrize("fault", BAD_LISTINGS)
@pytest.mark.parametrize("kind", ["cache", "new-folder"])
def test_a_bad_listing_is_refused_before_any_write(kind, fault, hub, tmp_path):
    target = make_target(kind, hub, tmp_path / "a" / "b", FILES)
    body = json.dumps([listed("good"), *BAD_LISTINGS[fault]]).encode()
    hub.bend(body=body, when="/tree/")
    with pytest.raises(ManifestError):
        target.get()
    assert not os.listdir(tmp_path)


@pytest.mark.one_loop
async def test_a_blocking_call_works_inside_a_running_loop(hub, tmp_path):
    target = make_target("cache", hub, tmp_path, FILES)
    target.get()
    target.check_done()


def fork_a_worker_midway(call, base):
    """As a data loader does. The worker wants the same files, and outlives the parent's call."""
    job = aioresilient.start_prefetch(call.source, **call.options)
    wait_until(lambda: any(path.endswith(".data") for path in actor.open_under(base)))
    worker = multiprocessing.get_context("fork").Process(target=call, args=(sync,))
    worker.start()
    job.cancel()
    worker.join(50)
    return worker.exitcode


def test_a_forked_worker_inherits_no_lock_and_finishes_the_parents_work(hub, tmp_path):
    target = make_target("cache", hub, tmp_path, FILES)
    target.bend(rate=800 * KiB)
    with fork(fork_a_worker_midway, target.call, tmp_path) as child:
        assert child.result() == 0
    target.check_done()


async def engine_tasks():
    return len(asyncio.all_tasks())


@pytest.mark.one_loop
@pytest.mark.parametrize("kind", ["cache", "new-folder", "old-folder-no-digest"])
async def test_a_storm_of_cancels_leaks_nothing(kind, hub, tmp_path, caplog):
    rng, cancelled = random.Random(kind), 0
    gc.collect()
    tasks = await run_on_engine(engine_tasks)
    descriptors = len(actor.open_under(""))
    async with Client(connections=2) as client:
        for number in range(10):
            target = make_target(kind, hub, tmp_path / str(number), FILES, name=f"org/m{number}")
            target.bend(rate=4000 * KiB)
            for _ in range(10):
                calls = [asyncio.create_task(target.call(client)) for _ in range(rng.randint(1, 2))]
                for call in calls * rng.randint(1, 2):
                    await asyncio.sleep(rng.choice([0, 0.001, 0.02]) * rng.random())
                    call.cancel()
                await asyncio.wait(calls)
                cancelled += sum(call.cancelled() or not call.result() for call in calls)
                assert not actor.open_under(tmp_path)
                target.check_nothing_wrong()
            target.unbend()
            await target.call(client, timeout=60)  # A slot that had leaked would starve it.
            target.check_done()
    assert cancelled > 50
    await async_wait_until(lambda: not hub.open_connections + hub.cdn.open_connections)
    assert await run_on_engine(engine_tasks) <= tasks + 1  # The pool's clock stops a moment later.
    assert len(actor.open_under("")) <= descriptors
    assert not caplog.records


@pytest.mark.parametrize("count", [1, 2, 8])
def test_a_refused_call_leaves_no_folder_behind(server, tmp_path, count):
    server.refuse(404)
    for _ in range(10):  # The sources fail in another order each time.
        with pytest.raises(NotFoundError):
            sync.prefetch([f"{server.url}/{n}" for n in range(count)], f"{tmp_path}/new/folder/")
        assert list(tmp_path.iterdir()) == []
