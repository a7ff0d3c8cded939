"""Many processes want the same files at once."""

import asyncio
import contextlib
import os
import signal
import time

import pytest

from aioresilient._store.lock import FileLock
from tests.support import actor
from tests.support.data import KiB, MiB, blob
from tests.support.kinds import client
from tests.support.processes import start_cli, start_python
from tests.support.targets import KINDS, make_target
from tests.support.waiting import wait_until

WEIGHTS = "model.safetensors"
ONE = {WEIGHTS: blob(2 * MiB)}
SHARDS = {f"shard-{n}.safetensors": blob(2 * MiB, n) for n in range(3)}
FILES = SHARDS | {f"config-{n}.json": blob(KiB, n) for n in range(12)}
HALF = MiB
THROUGH_HUGGINGFACE_HUB = """
    import sys
    from huggingface_hub import snapshot_download
    print("ready", flush=True)
    input()
    snapshot_download("org/model", cache_dir=sys.argv[1])
"""


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def crowd(stack):
    def start(target, count, **fate):
        return [stack.enter_context(actor.start(target, **fate)) for _ in range(count)]

    return start


def finished(children):
    reports = [child.result() for child in children]
    assert [report.error for report in reports] == [None] * len(reports)
    return reports


@pytest.mark.parametrize("kind", KINDS)
def test_six_processes_fetch_each_byte_once(kind, hub, tmp_path, crowd, record_property):
    target = make_target(kind, hub, tmp_path, FILES)
    target.bend(rate=8 * MiB)
    finished(crowd(target, 6))
    target.check_done()
    record_property("ratio", target.moved / target.size)
    assert target.moved <= 1.05 * target.size


def test_six_of_which_three_use_huggingface_hub(hub, tmp_path, stack, crowd, record_property):
    target = make_target("cache", hub, tmp_path, FILES)
    target.bend(rate=2 * MiB)
    theirs = [
        stack.enter_context(start_python(THROUGH_HUGGINGFACE_HUB, tmp_path)) for _ in range(3)
    ]
    assert [child.stdout.readline() for child in theirs] == ["ready\n"] * 3
    ours = crowd(target, 1, options={"include": "shard-2*"})
    wait_until(lambda: hub.cdn.requests)
    for child in theirs:
        print(file=child.stdin, flush=True)
    wait_until(lambda: len({request.path for request in hub.cdn.requests}) > 1)
    ours += crowd(target, 2)
    finished(ours)
    assert [child.wait(60) for child in theirs] == [0] * 3
    target.check_done()
    agents = {"aioresilient" in request.headers["User-Agent"] for request in hub.file_requests()}
    assert agents == {True, False}
    record_property("ratio", target.moved / target.size)
    assert target.moved <= 1.05 * target.size


def test_a_waiter_names_the_holder_and_shows_its_progress(hub, tmp_path):
    target = make_target("cache", hub, tmp_path, ONE)
    seen = []

    def watch(progress):
        if progress.waiting and progress.bytes_done:
            seen.append(progress)
            target.unbend()

    with actor.midway(target, HALF) as holder:
        target.get(progress=watch)
    assert f"process {holder.pid} on " in seen[0].waiting
    assert seen[0].bytes_done == HALF
    assert target.moved == target.size


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("kind", ["cache", "new-folder", "file-no-digest"])
def test_one_waiter_takes_over_from_the_holder(kind, fate, hub, tmp_path, crowd, record_property):
    target = make_target(kind, hub, tmp_path, ONE)
    with actor.midway(target, HALF) as holder:
        holder.signal(fate)
        hub.drop_connections()
        hub.cdn.drop_connections()
        target.unbend()
        waiters = crowd(target, 5)
        if fate == signal.SIGSTOP:
            time.sleep(0.3)  # So that all of them find it quiet at the same moment.
            actor.age(target)
        reports = finished(waiters)
        target.check_nothing_wrong()
        record_property("ratio", target.moved / target.size)
        assert target.moved <= 1.001 * target.size
        if fate == signal.SIGSTOP:
            warnings = [line for report in reports for line in report.warnings]
            assert any(f"process {holder.pid}" in line for line in warnings)
            published = (target.root / WEIGHTS).stat().st_mtime_ns
            holder.signal(signal.SIGCONT)
            finished([holder])
            assert (target.root / WEIGHTS).stat().st_mtime_ns == published
    target.check_done()


@pytest.mark.parametrize("name", ["shard-0.safetensors", "config-0.json"])
def test_a_lock_whose_holder_does_nothing_is_waited_for_only_so_long(name, hub, tmp_path, crowd):
    target = make_target("cache", hub, tmp_path, {name: FILES[name]})
    etag = hub.repos["model", "org/model"].etag(name)
    lock = FileLock(tmp_path / ".locks" / "models--org--model" / f"{etag}.lock")
    assert lock.try_acquire()
    try:
        reports = finished(crowd(target, 3, quiet=1))
    finally:
        lock.release()
    target.check_done()
    who = f"process {os.getpid()}" if os.path.exists("/proc/locks") else "another process"
    assert any(who in line for report in reports for line in report.warnings)


def test_a_holder_that_lives_but_gains_nothing_is_overruled_in_the_end(hub, tmp_path):
    target = make_target("file", hub, tmp_path, ONE)
    with actor.start(target, before=hang_writes_after_half):
        kept = wait_until(target.journaled)
        hub.reset()
        with client(idle_lock=0.3) as second:
            asyncio.run(target.call(second, headers={"X-Rank": "2"}))
        assert target.found() == ONE
    ours = hub.matching(lambda request: "X-Rank" in request.headers)
    assert sum(request.sent for request in ours) <= target.size - kept


def hang_writes_after_half():
    write = os.pwrite

    def hanging(descriptor, data, offset):
        if offset >= HALF:
            time.sleep(600)
        return write(descriptor, data, offset)

    os.pwrite = hanging


@pytest.mark.parametrize("locks", ["none", "granted"])
@pytest.mark.parametrize("kind", ["cache", "new-folder", "old-folder-no-digest", "file"])
def test_without_locks_large_files_still_come_once(
    kind, locks, hub, tmp_path, crowd, record_property
):
    target = make_target(kind, hub, tmp_path, FILES)
    target.bend(rate=8 * MiB)
    finished(crowd(target, 6, locks=locks))
    target.check_done()
    record_property("ratio", target.moved / target.size)
    if kind in ("cache", "new-folder"):  # Otherwise each reads a little before it sees the others.
        assert target.moved <= 1.05 * target.size


def test_ranks_that_each_want_their_own_shard_of_a_new_folder_lose_nothing(hub, tmp_path, crowd):
    target = make_target("new-folder", hub, tmp_path, FILES)
    slow = {"include": ["shard-0*", "*.json"]}
    with actor.midway(target, HALF, when="shard-0", options=slow) as child:
        wait_until(lambda: len(list(tmp_path.glob(".model.*/*.json"))) == 12)
        target.get(include="shard-1*")
        assert list(target.found()) == ["shard-1.safetensors"]
        others = crowd(target, 1, options={"include": "shard-2*"})
        target.unbend()
        finished([child, *others])
    target.check_done()
    assert target.moved == target.size


def test_a_folder_that_appears_with_another_version_is_not_taken_for_ours(hub, tmp_path):
    target = make_target("new-folder", hub, tmp_path, ONE | {"config.json": b"new"})
    with actor.midway(target, HALF, when=WEIGHTS) as child:
        [staged] = wait_until(lambda: list(tmp_path.glob(".model.*/config.json")))
        staged.unlink()
        target.root.mkdir()
        (target.root / "config.json").write_bytes(b"old")
        target.unbend()
        finished([child])
    target.check_done()


def test_starting_afresh_spares_a_running_call(hub, tmp_path):
    target = make_target("new-folder", hub, tmp_path, FILES)
    with actor.midway(target, HALF, when="shard-0", options={"include": "shard-0*"}) as child:
        target.get(exclude="shard-0*", fresh=True)
        target.unbend()
        finished([child])
    target.check_done()
    assert target.moved == target.size


def test_the_command_shares_a_folder_with_the_library(hub, tmp_path, stack):
    target = make_target("new-folder", hub, tmp_path, ONE)
    with actor.midway(target, HALF) as holder:
        command = stack.enter_context(start_cli("get", "org/model", "--to", target.root))
        assert any(f"process {holder.pid}" in line for line in command.stderr)
        holder.kill()
    target.unbend()
    assert command.communicate(timeout=60)[0] == f"{target.root}\n"
    target.check_done()
    assert target.moved <= 1.05 * target.size
