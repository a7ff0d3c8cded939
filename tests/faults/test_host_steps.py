"""A crash, a hiccup or a full disk at each step of claiming, writing and publishing."""

import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from aioresilient.errors import DiskError
from tests.support import actor
from tests.support.data import KiB, blob
from tests.support.targets import make_target

FILES = {"model.safetensors": blob(300 * KiB), "tokenizer/vocab.txt": b"a\nb\n"}


def at_each_step(kind, hub, tmp_path, check):
    """Call `check(target, step)` on a new destination, for each step that a whole call takes."""

    def target_for(step):
        return make_target(kind, hub, tmp_path / str(step), FILES, name=f"org/m{step}")

    steps = actor.run(target_for(0)).steps
    assert {"flock", "pwrite", "fsync", "replace"} <= set(steps)
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda n: check(target_for(n), n), range(1, len(steps) + 1)))


def crash_and_rerun(target, step):
    crashed = actor.run(target, crash_at=step) is None
    target.check_nothing_wrong()
    target.get()
    target.check_done()
    return crashed


@pytest.mark.parametrize("kind", ["cache", "new-folder", "old-folder", "file-no-digest"])
def test_a_crash_leaves_no_wrong_bytes_and_the_rerun_completes(kind, hub, tmp_path):
    crashed = at_each_step(kind, hub, tmp_path, crash_and_rerun)
    assert sum(crashed) > 0.7 * len(crashed)  # Some steps depend on timing.


@pytest.mark.parametrize("locks", ["real", "none"], ids=["in-place", "by-copy"])
def test_a_crash_while_taking_over_loses_nothing(locks, hub, tmp_path):
    kept, crashed, step = 200 * KiB, True, 0
    first = make_target("file", hub, tmp_path / "first", FILES)
    actor.leave_partial(first, kept, locks=locks)
    actor.age(first)
    while crashed:
        step += 1
        target = make_target("file", hub, tmp_path / str(step), FILES)
        shutil.copytree(first.base, target.base)
        crashed = actor.run(target, crash_at=step, locks=locks) is None
        assert target.found() == target.files or target.journaled() >= kept
        actor.age(target)
        target.get()
        target.check_done()
    assert step > 10


@pytest.mark.parametrize("kind", ["cache", "new-folder-no-digest"])
def test_a_hiccup_is_ridden_out(kind, hub, tmp_path):
    def hiccup(target, step):
        number = errno.EIO if step % 2 else errno.ESTALE
        assert actor.run(target, errors={step: number}, quiet=0.5).error is None
        assert target.found() == target.files

    at_each_step(kind, hub, tmp_path, hiccup)


def test_a_full_disk_is_never_retried_and_the_rerun_completes(hub, tmp_path):
    def fill(target, step):
        report = actor.run(target, errors={step: errno.ENOSPC if step % 2 else errno.EDQUOT})
        if report.error is not None:
            assert isinstance(report.error, DiskError)
            assert "make room" in str(report.error)
            assert " 0 more bytes" not in str(report.error)
        assert not report.progress[-1].retries
        target.check_nothing_wrong()
        target.get()
        assert target.found() == target.files
        return report.error

    assert sum(map(bool, at_each_step("cache", hub, tmp_path, fill))) > 10
