"""A disk that is full, failing or slow, and a container's limits."""

import asyncio
import errno
import os
import re
import resource
import threading
import time
import tracemalloc

import pytest

import aioresilient
from aioresilient import Client, retry, sync
from aioresilient._store.claim import Claim
from aioresilient._tasks import threads
from aioresilient.errors import DiskError
from aioresilient.testing import no_waits
from tests.support import actor
from tests.support.data import KiB, MiB, blob
from tests.support.mounts import mount_tmpfs, remount, with_mounts
from tests.support.processes import run_cli
from tests.support.targets import make_target
from tests.support.waiting import async_wait_until
from tests.support.zygote import fork

WEIGHTS = "model.safetensors"
FILES = {WEIGHTS: blob(3 * MiB), "config.json": b"{}"}


def figures(error):
    found = re.search(r"([\d,]+) bytes are needed and ([\d,]+) are free", str(error))
    return [int(number.replace(",", "")) for number in found.groups()]


def too_small(call, base, size):
    mount_tmpfs(base, "size=2m")
    with pytest.raises(DiskError) as caught:
        call(sync)
    needed, free = figures(caught.value)
    assert needed == size
    assert 1.9 * MiB < free <= 2 * MiB


@pytest.mark.parametrize("kind", ["cache", "new-folder", "file", "file-no-digest"])
def test_too_little_room_is_found_before_the_transfer(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, FILES)
    target.hold_back(1)
    with_mounts(too_small, target.call, tmp_path, target.size)
    assert len(hub.file_requests() + hub.matching("/plain/")) == kind.startswith("file")


def too_small_for_the_command(base):
    mount_tmpfs(base, "size=2m")
    done = run_cli("get", "org/model", "--to", base / "model")
    assert (done.returncode, done.stdout) == (6, "")
    assert figures(done.stderr) == [3 * MiB + 2, 2 * MiB]
    assert not os.listdir(base)


def test_the_command_says_how_much_room_it_lacks(hub, tmp_path):
    hub.add("org/model", FILES)
    with_mounts(too_small_for_the_command, tmp_path)


def filled_midway(call, base):
    mount_tmpfs(base, "size=3200k")
    write, filler = os.pwrite, base / "filler"

    def write_beside_a_neighbour(descriptor, data, offset):
        if offset >= MiB and not filler.exists():
            time.sleep(0.5)  # Without a digest, only what has been synced is kept.
            filler.write_bytes(bytes(MiB))
        return write(descriptor, data, offset)

    os.pwrite = write_beside_a_neighbour
    with Client(connections=1) as client, pytest.raises(DiskError) as caught:
        asyncio.run(call(client))
    needed, free = figures(caught.value)
    assert (0 < needed <= 2 * MiB, free) == (True, 0)
    filler.write_bytes(b"")  # There is room for the rest now, but not for a second start.
    call(sync)
    assert [path.read_bytes() for path in base.rglob(WEIGHTS)] == [FILES[WEIGHTS]]


@pytest.mark.parametrize("kind", ["cache", "new-folder", "file-no-digest"])
def test_a_disk_that_fills_midway_stops_the_call_and_the_next_resumes(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, FILES)
    with_mounts(filled_midway, target.call, tmp_path)
    ranges = [request.range for request in hub.cdn.requests + hub.matching("/plain/")]
    assert sum(not span or span[0] < MiB for span in ranges) == 1


def out_of_inodes(call, base):
    mount_tmpfs(base, "size=8m,nr_inodes=5")
    with pytest.raises(DiskError, match="too full: it takes no more"):
        call(sync)
    remount(base, "nr_inodes=100")
    call(sync)


def test_a_disk_that_is_out_of_inodes_is_not_said_to_lack_bytes(hub, tmp_path):
    with_mounts(out_of_inodes, make_target("cache", hub, tmp_path, FILES).call, tmp_path)


def flaky(monkeypatch, name, number, times, folder):
    """Have `os.<name>` fail for the files under `folder`."""
    real, failures = getattr(os, name), []

    def call(first, *args, **kwargs):
        ours = isinstance(first, int) or str(first).startswith(str(folder))
        if ours and len(failures) < times and "aioresilient" in threading.current_thread().name:
            failures.append(first)
            raise OSError(number, os.strerror(number))
        return real(first, *args, **kwargs)

    monkeypatch.setattr(os, name, call)
    return failures


@pytest.mark.parametrize("name", ["stat", "fstat", "listdir", "preadv", "pwrite", "fsync"])
@pytest.mark.parametrize("kind", ["cache", "old-folder"])
def test_a_spell_of_stale_handles_is_ridden_out(kind, name, hub, tmp_path, monkeypatch):
    target = make_target(kind, hub, tmp_path, FILES)
    failures = flaky(monkeypatch, name, errno.ESTALE, 5, tmp_path)
    with no_waits():
        target.get()
    assert len(failures) == 5
    target.check_done()


def test_a_disk_that_stays_broken_is_given_up(hub, tmp_path, monkeypatch):
    target = make_target("file", hub, tmp_path, {WEIGHTS: blob(300 * KiB)})
    flaky(monkeypatch, "fsync", errno.EIO, 10**6, tmp_path)
    with no_waits(), pytest.raises(DiskError, match="Input/output error"):
        target.get()
    assert not os.listdir(tmp_path)


@pytest.mark.one_loop
async def test_a_hiccup_after_a_long_first_attempt_is_still_retried(hub, tmp_path, monkeypatch):
    target = make_target("file", hub, tmp_path, FILES)
    attempt, calls = Claim.look, []

    def slow_and_then_stale(*args):
        calls.append(args)
        if len(calls) > 1:
            return attempt(*args)
        time.sleep(1.2)
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(Claim, "look", slow_and_then_stale)
    async with Client(retry=retry(timeout=1)) as client:
        await target.call(client)
    target.check_done()


@pytest.mark.one_loop
async def test_a_cancel_leaves_a_stuck_sync_behind_which_then_publishes_nothing(
    hub, tmp_path, monkeypatch
):
    target = make_target("file", hub, tmp_path, FILES)
    stuck, freed = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: (stuck.set(), freed.wait(60)))
    monkeypatch.setattr(threads, "STUCK_AFTER", 0.3)
    call = asyncio.create_task(target.call(aioresilient))
    await async_wait_until(stuck.is_set)
    call.cancel()
    await asyncio.wait([call])
    freed.set()
    await async_wait_until(lambda: not actor.open_under(tmp_path) and target.journaled())
    assert not target.found()
    hub.reset()
    await target.call(aioresilient)
    target.check_done()
    assert target.moved == 0


def peak_memory_on_a_slow_disk(call):
    write, one_head = os.pwrite, threading.Lock()

    def slow(descriptor, data, offset):
        with one_head:
            time.sleep(len(data) / (200 * MiB))
        return write(descriptor, data, offset)

    os.pwrite = slow
    tracemalloc.start()
    call(sync)
    return tracemalloc.get_traced_memory()[1]


def test_a_disk_that_is_slower_than_the_link_does_not_fill_the_memory(hub, tmp_path):
    content = bytes(range(256)) * (200 * MiB // 256)
    target = make_target("file-no-digest", hub, tmp_path, {WEIGHTS: content})
    with fork(peak_memory_on_a_slow_disk, target.call) as child:
        assert child.result() < 100 * MiB
    assert (tmp_path / WEIGHTS).stat().st_size == len(content)
    (tmp_path / WEIGHTS).unlink()


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))


@pytest.mark.parametrize("kind", ["cache", "new-folder-no-digest"])
def test_it_keeps_within_a_limit_of_64_descriptors(kind, hub, tmp_path):
    files = {f"{n}.bin": blob(300 * KiB if n < 24 else 99, n) for n in range(120)}
    target = make_target(kind, hub, tmp_path, files)
    report = actor.run(target, before=few_descriptors)
    assert (report.error, report.progress[-1].retries) == (None, 0)
    target.check_done()
