"""A partly downloaded file, with its journal. It has one owner, and a name that no other ever uses.

The journal is made before the data and removed after it, so data alone is always abandoned.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from aioresilient._model.digest import Hasher
from aioresilient._store.files import (
    NEW_FILE,
    Bytes,
    hash_span,
    open_in_folder,
    read_span,
    remove,
    start_writeback,
    unique_id,
    write_at,
)
from aioresilient._store.journal import Checkpoint, Header, checkpoint_line, header_line
from aioresilient._store.leftovers import DATA, JOURNAL, Leftover, OwnerState
from aioresilient._store.lock import close_locked, try_flock
from aioresilient._store.volume import check_room, kernel_id, preallocate
from aioresilient._tasks.deferred_close import DeferredClose

_COMPACT_AT = 256 * 1024


class PartialFile:
    """Every method blocks, and any thread may call it."""

    def __init__(self, folder: str, key: str, identity: str) -> None:
        """Begin the journal. `create` or `take_over` then provides the data."""
        self.stem = os.path.join(folder, f"{key}.{unique_id()}")
        self.path = self.stem + DATA
        self.checkpoint = Checkpoint()
        self._journal_path = self.stem + JOURNAL
        self._data = -1
        self._failure: OSError | None = None
        self._journal_lock = threading.Lock()
        self._in_use = DeferredClose(partial(FileNotFoundError, f"{self.path} is closed"))
        self._journal = open_in_folder(self._journal_path, NEW_FILE)
        try:
            self.locked = self._lock_journal()
            header = header_line(
                Header(
                    identity=identity,
                    host=os.uname().nodename,
                    pid=os.getpid(),
                    kernel=kernel_id(),
                    locked=self.locked,
                )
            )
            write_at(self._journal, header, 0)
        except BaseException:
            self.discard()
            raise
        self._header_end = self._journal_end = len(header)

    def _lock_journal(self) -> bool:
        """Lock it, and see whether that keeps anyone out: some mounts grant every lock."""
        if not try_flock(self._journal):
            return False
        second = os.open(self._journal_path, os.O_RDWR)
        try:
            return try_flock(second) is False
        finally:
            close_locked(second)

    def create(self, size: int | None, version: str | None, *, shown: str) -> None:
        check_room(os.path.dirname(self.path), size or 0, shown=shown)
        self._data = os.open(self.path, NEW_FILE, 0o666)
        preallocate(self._data, size or 0)
        self.write_checkpoint(Checkpoint(size=size, version=version))

    def take_over(self, leftover: Leftover, *, shown: str) -> None:
        """Resume a leftover: in place if its owner can write no more, and else in a copy."""
        saved = replace(leftover.checkpoint, released=False)
        gone = leftover.owner is OwnerState.GONE and (self.locked or leftover.checkpoint.released)
        if gone and os.access(leftover.data_path, os.W_OK):
            # First, so that at any crash some journal describes the data.
            self.write_checkpoint(saved)
            os.rename(leftover.data_path, self.path)
            self._data = os.open(self.path, os.O_RDWR)
        else:
            self.create(saved.size, saved.version, shown=shown)
            self._copy(leftover.data_path, saved)
            self.sync()
            self.write_checkpoint(saved)

    def _copy(self, path: str, saved: Checkpoint) -> None:
        with open(path, "rb", buffering=0) as source:
            for position, end in saved.ranges:
                for chunk in read_span(source.fileno(), position, end):
                    write_at(self._data, chunk, position)
                    position += len(chunk)
                    self.touch()

    def write(self, data: Bytes, offset: int) -> None:
        with self._in_use:
            try:
                write_at(self._data, data, offset)
            except OSError as error:
                self._failure = error
                raise

    def hash(self, hasher: Hasher, start: int, end: int) -> None:
        with self._in_use:
            hash_span(hasher, self._data, start, end)
            start_writeback(self._data, start, end - start)

    def sync(self) -> None:
        """Once it returns, all that was written is on the disk."""
        with self._in_use:
            # The kernel may drop pages that it could not write, and it says so only once.
            if self._failure is not None:
                raise self._failure
            try:
                os.fsync(self._data)
            except OSError as error:
                self._failure = error
                raise

    def truncate_and_sync(self, size: int) -> None:
        """Cut it to its size and sync it, before it is published."""
        with self._in_use:
            if os.fstat(self._data).st_size != size:
                os.ftruncate(self._data, size)
        self.sync()

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        with self._in_use:
            self._append(checkpoint)

    def _append(self, checkpoint: Checkpoint) -> None:
        line = checkpoint_line(checkpoint)
        with self._journal_lock:
            if self._journal_end > max(_COMPACT_AT, 4 * len(line)):
                # Until the cut, the last line still counts; after it, this one does.
                write_at(self._journal, line, self._header_end)
                os.ftruncate(self._journal, self._header_end + len(line))
                self._journal_end = self._header_end
            else:
                write_at(self._journal, line, self._journal_end)
            self._journal_end += len(line)
            self.checkpoint = checkpoint

    def touch(self) -> None:
        """The heartbeat, which shows that the owner is alive."""
        with self._in_use:
            os.utime(self._journal)

    def release(self, checkpoint: Checkpoint) -> None:
        """Leave it for the next owner, who may have it once our last write has returned."""
        if not checkpoint.ranges:
            self.discard()
            return
        with contextlib.suppress(OSError):
            self.write_checkpoint(checkpoint)
        self._close_after(lambda: self._append(replace(checkpoint, released=True)))

    def discard(self) -> None:
        """Remove what is left: after publishing, only the journal."""
        remove(self.path)
        remove(self._journal_path)
        self._close_after(lambda: None)

    def _close_after(self, step: Callable[[], None]) -> None:
        self._in_use.close(lambda: self._close(step))

    def _close(self, step: Callable[[], None]) -> None:
        with contextlib.suppress(OSError):
            os.close(self._data)
        with contextlib.suppress(OSError):
            step()
        close_locked(self._journal)
