"""A lock file that other programs take through filelock, taken the same way."""

from typing import TYPE_CHECKING

from aioresilient._store import lock as flock

if TYPE_CHECKING:
    import filelock


class LockFile:
    """For one acquisition: tasks that share a `filelock.FileLock` all get in. Its methods block."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._held: filelock.BaseFileLock | None = None

    def try_acquire(self) -> bool:
        """False if another holds it. Raises `OSError` if it cannot be locked at all."""
        import filelock

        lock = filelock.FileLock(
            self.path,
            mode=0o664,  # As huggingface_hub's: filelock needs write access to a teammate's file.
            thread_local=False,  # Another thread of a pool may release it.
            fallback_to_soft=False,  # A soft lock outlives a killed holder on another host.
        )
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        self._held = lock
        return True

    def release(self) -> None:
        if self._held is not None:
            self._held.release()

    def holder(self) -> str:
        """Who holds the lock, for a message."""
        return flock.FileLock(self.path).holder()
