"""A claim on one file: its lock, its partial file, and the blocking steps that publish it."""

import contextlib
import errno
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar, TypeVarTuple

from aioresilient._model.entry import SMALL, Entry
from aioresilient._model.failures import ClaimConflictError
from aioresilient._model.record import record
from aioresilient._store.files import (
    NEW_FILE,
    Bytes,
    names_in,
    open_in_folder,
    remove,
    start_writeback,
    temporary_in,
    unique_id,
    write_at,
)
from aioresilient._store.journal import Checkpoint
from aioresilient._store.layout import ContentId, FileState, Layout
from aioresilient._store.leftovers import LOCK, Leftover, OwnerState, inspect, leftovers_among
from aioresilient._store.lock import FileLock
from aioresilient._store.partial import PartialFile
from aioresilient.errors import ManifestError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_NOT_WRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM)


@record
class LockHolder:
    """Another process that is at work on the file."""

    who: str
    bytes_done: int | None
    alive: bool | None
    """None if it keeps no journal, so that only its progress can tell."""


class Claim:
    def __init__(self, layout: Layout, entry: Entry, *, fresh: bool) -> None:
        self.layout = layout
        self.entry = entry
        self.key = layout.key(entry)
        self.small = entry.size is not None and entry.size <= SMALL
        self.present = False
        self.leftovers: list[Leftover] = []
        self.known: ContentId | None = None
        self.released = False
        self._fresh = fresh
        self._takeovers = 0
        self._ignored: set[str] = set()
        """Partial files that are not waited for: our own, and those of processes that stalled."""
        self._locks = [layout.lock(entry)]
        self._mutex = threading.Lock()

    def attempt(self) -> LockHolder | None:
        """Take the lock and look again. None if the file is `present`, or ours to fetch."""
        return self.look(self.try_lock(), names_in(self.layout.state))

    def look(self, locked: bool, names: list[str]) -> LockHolder | None:
        """The second half of `attempt`. `names` are those in the state folder, since the first."""
        if self.layout.settle(self.entry):
            self.present = True
            self.release()
            return None
        self.leftovers = [] if self.small else self._leftovers_among(names)
        for other in self.leftovers:
            if self._must_wait_for(other):
                return LockHolder(other.who, other.checkpoint.total, alive=True)
        if not locked:
            return self._lock_holder()
        if self._fresh:
            self._drop_leftovers()
        if self.entry.digest is None:
            self.known = self.layout.known_version(self.entry)
        return None

    def stop_waiting(self) -> None:
        """Stop waiting for the lock holder that the last attempt found.

        All who waited do so at the same moment, so a spare lock picks one of them. If that one
        stalls too, the rest go on without a lock.
        """
        self._ignored.update(other.stem for other in self.leftovers)
        self._takeovers += 1
        if self._takeovers == 1:
            spare = f"{self.layout.state}/{self.key}.spare{LOCK}"
            self._locks.append(FileLock(spare, private=True))

    def try_lock(self) -> bool:
        with self._mutex:
            if self.released:
                return False
            try:
                return any(lock.try_acquire() for lock in self._locks) or self._takeovers > 1
            except OSError as error:
                if error.errno not in _NOT_WRITABLE:
                    raise
                return True  # The file may prove current. If not, its first write will say why.

    def _leftovers_among(self, names: list[str]) -> list[Leftover]:
        prefix = f"{self.key}."
        return leftovers_among(self.layout.state, [n for n in names if n.startswith(prefix)])

    def _lock_holder(self) -> LockHolder:
        if self.small:  # Hundreds may be waiting, each for a moment.
            return LockHolder("another process", None, alive=None)
        done = self.layout.foreign_progress(self.entry)
        frozen = [
            each for each in self.leftovers if each.header and each.owner is not OwnerState.GONE
        ]
        if frozen and done is None and not self._takeovers:
            return LockHolder(frozen[0].who, frozen[0].checkpoint.total, alive=False)
        return LockHolder(self.holder(), done, alive=None)

    def holder(self) -> str:
        return self._locks[-1].holder()

    def resume(self, identity: str) -> PartialFile | None:
        """Take over the best leftover of these bytes, if there is one, and remove the others."""
        usable = [other for other in self.leftovers if self._can_resume(other, identity)]
        if not usable:
            return None
        best = max(usable, key=lambda other: other.checkpoint.total)
        partial = self._new_partial(identity)
        try:
            partial.take_over(best, shown=self.layout.root)
        except PermissionError:  # Another user's, under a strict umask.
            partial.discard()
            return None
        except BaseException:
            partial.release(partial.checkpoint)
            raise
        self._drop_leftovers()
        return partial

    def _can_resume(self, other: Leftover, identity: str) -> bool:
        entry, saved = self.entry, other.checkpoint
        if not saved.ranges or not other.header or other.header.identity != identity:
            return False
        checkable = entry.digest is not None or saved.version is not None
        return checkable and entry.size in (None, saved.size)

    def begin(self, content: ContentId, size: int | None) -> PartialFile:
        """Start from nothing. Leftovers go only now, since another mirror might have used them."""
        partial = self._new_partial(content.identity)
        try:
            self._drop_leftovers()
            partial.create(size, content.version, shown=self.layout.root)
        except BaseException:
            partial.discard()
            raise
        return partial

    def _new_partial(self, identity: str) -> PartialFile:
        """Of two that write their journals and then look, at least one sees the other's."""
        partial = PartialFile(self.layout.state, self.key, identity)
        self._ignored.add(partial.stem)
        try:
            if self._has_conflict():
                raise ClaimConflictError
        except BaseException:
            partial.discard()
            raise
        return partial

    def _has_conflict(self) -> bool:
        others = self._leftovers_among(names_in(self.layout.state))
        return any(map(self._must_wait_for, others)) or (
            self.layout.look(self.entry) is FileState.PRESENT
        )

    def _must_wait_for(self, other: Leftover) -> bool:
        return other.owner is OwnerState.ALIVE and other.stem not in self._ignored

    def _drop_leftovers(self) -> None:
        while self.leftovers:
            if (other := self.leftovers.pop()).owner is not OwnerState.NEW:
                other.remove()

    def suspend(self, partial: PartialFile, checkpoint: Checkpoint) -> None:
        """Keep it for a later call, or for this one's next mirror."""
        partial.release(checkpoint)
        with contextlib.suppress(OSError):
            self.leftovers.append(inspect(partial.stem))

    def publish(self, partial: PartialFile, content: ContentId) -> None:
        self.layout.publish(self.entry, partial.path, content)
        partial.discard()
        self.release()

    def release(self) -> None:
        with self._mutex:
            self.released = True
            for lock in self._locks:
                lock.release()


def attempt_all(claims: list[Claim]) -> Sequence[LockHolder | Exception | None]:
    """`attempt` each, with one listing of a state folder for all of them."""
    locks = [_or_error(claim.try_lock) for claim in claims]
    partials_in = functools.cache(lambda state: [n for n in names_in(state) if LOCK not in n])

    def look(claim: Claim, locked: bool) -> LockHolder | None:
        return claim.look(locked, [] if claim.small else partials_in(claim.layout.state))

    return [
        locked if isinstance(locked, OSError) else _or_error(look, claim, locked)
        for claim, locked in zip(claims, locks, strict=True)
    ]


def _or_error(function: Callable[[*Args], T], *args: *Args) -> T | OSError:
    try:
        return function(*args)
    except OSError as error:
        return error


SmallFile = tuple[Claim, Bytes, ContentId]


def publish_all(files: list[SmallFile]) -> Sequence[Exception | None]:
    """Publish verified small files. All are written before any is synced, so the syncs merge."""
    outcomes: list[Exception | None] = [None] * len(files)
    written: dict[int, tuple[int, str]] = {}
    batch = unique_id()  # Once, since it is a system call.
    for index, (claim, data, _) in enumerate(files):
        path = temporary_in(claim.layout.state, claim.key, f"{batch}{index}")
        try:
            descriptor = open_in_folder(path, NEW_FILE)
            written[index] = descriptor, path
            write_at(descriptor, data, 0)
            start_writeback(descriptor, 0, 0)
        except OSError as error:
            outcomes[index] = error
    for index, (descriptor, path) in written.items():
        claim, _, content = files[index]
        try:
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            if outcomes[index] is None:
                claim.layout.publish(claim.entry, path, content)
                claim.release()
                continue
        except (OSError, ManifestError) as error:
            outcomes[index] = error
        remove(path)
    return outcomes
