"""Locks between processes: `flock`, which huggingface_hub and FlashInfer take through filelock.

Locks only save bandwidth. Some network file systems have none, or grant them to everyone, and
nothing that is stored depends on them.
"""

import contextlib
import errno
import os

from aioresilient._platform import require_posix
from aioresilient._store.files import open_in_folder

require_posix()
import fcntl  # noqa: E402

# NFS answers EBADF for a file that could only be opened for reading. On macOS, ENOTSUP and
# EOPNOTSUPP are two numbers.
_NO_LOCKS = frozenset(
    {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.EBADF}
)
_held: set[int] = set()
_has_forked = False


def _note_fork() -> None:
    global _has_forked
    _has_forked = True


def _drop_locks_in_child() -> None:
    """A child that kept these descriptors would keep the locks alive after its parent's death."""
    if _held:
        nothing = os.open(os.devnull, os.O_RDONLY)
        for descriptor in _held:
            os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)
        _held.clear()


os.register_at_fork(before=_note_fork, after_in_child=_drop_locks_in_child)


def try_flock(descriptor: int, *, shared: bool = False) -> bool | None:
    """True if the lock was taken, False if another holds it, None where there are no locks."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return None
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    _held.add(descriptor)
    return True


def close_locked(descriptor: int) -> None:
    """Close a descriptor that `try_flock` may have locked."""
    if _has_forked and descriptor in _held:
        # Closing is not enough if a child was forked between the opening and the locking.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    _held.discard(descriptor)
    with contextlib.suppress(OSError):
        os.close(descriptor)


def is_locked(path: str) -> bool:
    """Whether a process holds this lock file. Those that merely ask do not see each other."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        return try_flock(descriptor, shared=True) is False
    finally:
        close_locked(descriptor)


class FileLock:
    """One acquisition of a lock file. Two objects exclude each other, also within a process.

    A lock file that other programs share is never deleted, since that would let two of them in. A
    `private` one is ours alone: it is deleted on release, and whoever locked it too late notices.
    """

    def __init__(self, path: str | os.PathLike[str], *, private: bool = False) -> None:
        self.path = os.fspath(path)
        self._private = private
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        """Never blocks on the lock. Where the file system has no locks, everyone gets in."""
        if self._descriptor is not None:
            return True
        descriptor = self._open()
        try:
            if try_flock(descriptor) is False:
                return False
            if self._private and not os.fstat(descriptor).st_nlink:
                return False
            self._descriptor = descriptor
            return True
        finally:
            if self._descriptor is None:
                close_locked(descriptor)

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        try:
            return open_in_folder(self.path, flags)
        except PermissionError:
            if not os.path.exists(self.path):
                raise
            return os.open(self.path, os.O_RDONLY)  # Another user made it, under a strict umask.

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            if self._private:
                with contextlib.suppress(OSError):
                    os.unlink(self.path)
            close_locked(descriptor)

    def holder(self) -> str:
        """Who holds the lock, as far as the kernel tells."""
        with contextlib.suppress(OSError), open("/proc/locks") as table:
            status = os.stat(self.path)
            device = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}"
            for fields in map(str.split, table):
                if fields[1] == "FLOCK" and fields[5] == f"{device}:{status.st_ino}":
                    return f"process {fields[4]}"
        return "another process"
