import fcntl
import os

from aioresilient._store.lock import FileLock
from tests.support.zygote import fork


def test_two_objects_exclude_each_other_and_a_shared_lock_file_stays(tmp_path):
    first, second = FileLock(tmp_path / "a.lock"), FileLock(tmp_path / "a.lock")
    assert (first.try_acquire(), second.try_acquire()) == (True, False)
    first.release()
    assert os.listdir(tmp_path) == ["a.lock"]
    assert second.try_acquire()
    second.release()


def test_a_private_lock_that_was_deleted_after_it_was_opened_is_not_held(tmp_path, monkeypatch):
    first, late = (FileLock(tmp_path / "a.lock", private=True) for _ in range(2))
    assert first.try_acquire()
    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda *args: (first.release(), flock(*args)))
    assert not late.try_acquire()
    assert not os.listdir(tmp_path)


def lock_again_after_a_fork_between_opening_and_locking(path):
    first, second, flock, (done, parent) = FileLock(path), FileLock(path), fcntl.flock, os.pipe()

    def fork_first(*args):
        fcntl.flock = flock
        if not os.fork():
            os.close(parent)
            os.read(done, 1)
            os._exit(0)
        flock(*args)

    fcntl.flock = fork_first
    assert first.try_acquire()
    first.release()
    return second.try_acquire()


def test_a_childs_copy_of_the_descriptor_does_not_keep_a_released_lock(tmp_path):
    with fork(lock_again_after_a_fork_between_opening_and_locking, tmp_path / "a") as child:
        assert child.result()
