"""The right to fetch one file, and the blocking steps from there to publishing it."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from aioresilient._plan.entry import Entry
from aioresilient._store.files import (
    NEW_FILE,
    Bytes,
    names_in,
    open_in_folder,
    remove,
    start_writeback,
    unique_id,
    write_at,
)
from aioresilient._store.layout import Content, Layout
from aioresilient._store.leftovers import Leftover, Owner, leftovers_among
from aioresilient._store.partial import Partial

SMALL = 256 * 1024
"""A file up to this size is gathered in memory, and has no journal."""


@dataclass(frozen=True, slots=True)
class Rival:
    """Another process that is at work on the file."""

    who: str
    bytes_done: int | None
    alive: bool | None
    """None if it keeps no journal, so that only its progress can tell."""


class Claim:
    def __init__(self, layout: Layout, entry: Entry, *, fresh: bool = False) -> None:
        self.layout = layout
        self.entry = entry
        self.small = entry.size is not None and entry.size <= SMALL
        self.present = False
        self.insist = False
        """Go ahead without the lock, whose holder shows no sign of life."""
        self.leftovers: list[Leftover] = []
        self.known: Content | None = None
        self.released = False
        self._fresh = fresh
        self._lock = layout.lock(entry)
        self._changing = threading.Lock()

    def attempt(self) -> Rival | None:
        """Take the lock and look again. None if the file is `present`, or ours to fetch."""
        with self._changing:
            locked = not self.released and self._lock.try_acquire()
        if self.layout.settle(self.entry):
            self.present = True
            self.release()
            return None
        self.leftovers = [] if self.small else self._find_leftovers()
        for other in self.leftovers:
            if other.owner is Owner.ALIVE:
                return Rival(other.who, other.checkpoint.total, alive=True)
        if not (locked or self.insist):
            return self._rival()
        if self.entry.digest is None:
            self.known = self.layout.known_version(self.entry)
        return None

    def _find_leftovers(self) -> list[Leftover]:
        state, prefix = self.layout.state, f"{self.layout.key(self.entry)}."
        return leftovers_among(state, (name for name in names_in(state) if name.startswith(prefix)))

    def _rival(self) -> Rival:
        if self.small:  # Hundreds may be waiting, each for a moment.
            return Rival("another process", None, alive=None)
        done = self.layout.foreign_progress(self.entry)
        frozen = [other for other in self.leftovers if other.owner is not Owner.GONE]
        if frozen and done is None:
            return Rival(frozen[0].who, frozen[0].checkpoint.total, alive=False)
        return Rival(self.holder(), done, alive=None)

    def holder(self) -> str:
        return self._lock.holder()

    def resume(self, identity: str) -> Partial | None:
        """Take over the best leftover of these bytes, if there is one, and remove the others."""
        usable = [other for other in self.leftovers if self._can_resume(other, identity)]
        best = max(usable, key=lambda other: other.checkpoint.total, default=None)
        partial = None if best is None else self._take_over(best, identity)
        while self.leftovers:
            self.leftovers.pop().remove()
        return partial

    def _can_resume(self, other: Leftover, identity: str) -> bool:
        entry, saved = self.entry, other.checkpoint
        if self._fresh or not saved.ranges or not other.header or other.header.identity != identity:
            return False
        checkable = entry.digest is not None or saved.version is not None
        return checkable and entry.size in (None, saved.size)

    def _take_over(self, other: Leftover, identity: str) -> Partial | None:
        partial = Partial(self.layout.state, self.layout.key(self.entry), identity)
        try:
            partial.take_over(other, shown=self.layout.root)
        except PermissionError:  # A teammate's, under a strict umask.
            partial.discard()
            return None
        except BaseException:
            partial.release(partial.checkpoint)
            raise
        return partial

    def begin(self, content: Content, size: int | None) -> Partial:
        partial = Partial(self.layout.state, self.layout.key(self.entry), content.identity)
        try:
            partial.create(size, content.version, shown=self.layout.root)
        except BaseException:
            partial.discard()
            raise
        return partial

    def publish(self, partial: Partial, content: Content) -> None:
        self.layout.publish(self.entry, partial.path, content)
        partial.discard()
        self.release()

    def release(self) -> None:
        with self._changing:
            self.released = True
            self._lock.release()


def attempt_all(claims: list[Claim]) -> Sequence[Rival | Exception | None]:
    outcomes: list[Rival | Exception | None] = []
    for claim in claims:
        try:
            outcomes.append(claim.attempt())
        except OSError as error:
            outcomes.append(error)
    return outcomes


SmallFile = tuple[Claim, Bytes, Content]


def publish_all(files: list[SmallFile]) -> Sequence[Exception | None]:
    """Publish verified small files. All are written before any is synced, so the syncs merge."""
    outcomes: list[Exception | None] = [None] * len(files)
    written: dict[int, tuple[int, str]] = {}
    for index, (claim, data, _) in enumerate(files):
        path = f"{claim.layout.state}/.{unique_id()}.tmp"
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
        except OSError as error:
            outcomes[index] = error
        remove(path)
    return outcomes
