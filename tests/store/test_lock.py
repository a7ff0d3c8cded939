import fcntl
import os

from aioresilient._store.lock import FileLock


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


def test_a_copy_of_the_descriptor_does_not_keep_a_released_lock(tmp_path, monkeypatch):
    """A child that is forked between the opening and the locking has one."""
    first, second, copies = FileLock(tmp_path / "a"), FileLock(tmp_path / "a"), []
    flock = fcntl.flock
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", lambda fd, how: (copies.append(os.dup(fd)), flock(fd, how)))
        assert first.try_acquire()
    first.release()
    assert second.try_acquire()
    second.release()
    os.close(*copies)
