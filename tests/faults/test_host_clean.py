"""`clean` removes what is abandoned, and never what a process still has."""

import os
import signal
import time

import pytest

from aioresilient._store.clean import clean
from tests.support import actor
from tests.support.data import KiB, MiB, blob
from tests.support.targets import make_target
from tests.support.waiting import wait_until

FILES = {"model.safetensors": blob(MiB)}
KINDS = ["cache", "new-folder", "old-folder", "file-no-digest"]
KEPT = 300 * KiB


def folder_of(target):
    return str(target.base if target.kind == "cache" else target.root)


def grow_old(folder):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - 3600,) * 2, follow_symlinks=False)


@pytest.mark.parametrize("kind", KINDS)
def test_an_abandoned_partial_file_goes_and_is_counted(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, FILES)
    actor.leave_partial(target, KEPT)
    size = target.partials()[0].stat().st_blocks * 512
    cleaned = clean(folder_of(target))
    assert (cleaned.files, cleaned.freed, cleaned.live) == (1, size, 0)
    assert not target.leftovers()
    assert target.found() == target.old


@pytest.mark.parametrize("locks", ["real", "none", "granted"])
@pytest.mark.parametrize("kind", ["cache", "new-folder"])
def test_a_live_partial_file_stays(kind, locks, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, FILES)
    with actor.midway(target, KEPT, locks=locks) as child:
        cleaned = clean(folder_of(target))
        target.unbend()
        assert child.result().error is None
    assert (cleaned.files, cleaned.live) == (0, 1)
    assert target.moved == target.size


def test_a_suspended_process_keeps_its_partial_and_staged_files(hub, tmp_path):
    target = make_target("new-folder", hub, tmp_path, FILES | {"config.json": b"{}"})
    with actor.midway(target, KEPT, when="model.safetensors") as child:
        wait_until(lambda: list(tmp_path.glob(".model.*/config.json")))
        child.signal(signal.SIGSTOP)
        grow_old(tmp_path)
        cleaned = clean(str(tmp_path))
        assert (cleaned.files, cleaned.live) == (0, 1)
        child.kill()
    grow_old(tmp_path)
    assert clean(str(tmp_path)).files == 2
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("kind", ["cache", "new-folder"])
def test_cleaning_all_the_time_costs_a_running_call_nothing(kind, hub, tmp_path):
    files = {f"{n}.bin": blob(300 * KiB if n % 2 else 99, n) for n in range(40)}
    target = make_target(kind, hub, tmp_path, files)
    with actor.start(target) as child:
        while not child.ended:
            assert clean(folder_of(target)).files == 0
        assert child.result().error is None
    assert target.found() == files
    assert target.moved == target.size


def test_old_temporary_files_go_and_all_that_is_not_ours_stays(tmp_path):
    theirs = {"a.tmp": b"1", "a.data": b"2", "sub/b.journal": b"3", ".aioresilient/records": b""}
    for name, content in (theirs | {".aioresilient/k.0.tmp": b"4"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert clean(str(tmp_path)).files == 0
    grow_old(tmp_path)
    assert clean(str(tmp_path)).files == 1
    assert {name: (tmp_path / name).read_bytes() for name in theirs} == theirs
