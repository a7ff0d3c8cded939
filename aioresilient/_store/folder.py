"""A plain folder. Only the source's files and our own state folder are ever touched in it."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._model.paths import STATE_FOLDER, printable, quoted_list
from aioresilient._model.pin import Pin
from aioresilient._progress.log import logger
from aioresilient._store.files import in_folder, missing_folders, status_of
from aioresilient._store.layout import (
    ContentId,
    FileState,
    Layout,
    could_be,
    identity_of,
    short_hash,
)
from aioresilient._store.leftovers import LOCK
from aioresilient._store.lock import FileLock
from aioresilient._store.overwrites import OverwriteGuard
from aioresilient._store.ownership import Ownership
from aioresilient._store.records import Record, Records
from aioresilient._store.repo_metadata import repo_metadata_in
from aioresilient._store.state_folder import hide_from_git, remove_or_hide
from aioresilient._store.update import Update
from aioresilient.errors import DiskError

RECORD_FROM = 4 << 20
"""A smaller file that has a digest is simply hashed again."""

Stamp = tuple[int, int]
"""A file's inode and modification time. They survive a rename, and no other change."""


class Folder(Layout):
    def __init__(
        self,
        root: str,
        pin: Pin | None = None,
        *,
        distrust: bool,
        lock_beside: bool = False,
        update: Update | None = None,
    ) -> None:
        super().__init__(distrust=distrust)
        self.root = root
        self.state = os.path.join(root, STATE_FOLDER)
        self.records = Records(self.state)
        self.verified: dict[str, Stamp] = {}
        """The files that this call has published, or found to be right."""
        self.record_all = update is not None and not update.may_overwrite
        """Record small files too, so that a later call can tell them from the user's."""
        self._refetch = update is not None and distrust and update.request.fresh
        """Only a digest spares a file that was there before this call."""
        self.finished = update.request.finished if update else frozenset()
        self._pin = pin
        self._lock_beside = lock_beside
        self._update = update
        self._ownership: Ownership | None = None
        self._guard: OverwriteGuard | None = None
        if update is not None:
            self._ownership = Ownership(root, self.records, update)
            self._guard = OverwriteGuard(root, self._ownership, update)
        self._missing = missing_folders(root)
        """Seen before any source of the call opens, so that the last to fail removes them."""
        self._created: list[str] = []
        self._hashed: dict[str, tuple[os.stat_result, ContentId]] = {}

    def look(self, entry: Entry) -> FileState:
        path = f"{self.root}/{entry.path}"
        status = status_of(path)
        if status is None:
            return FileState.MISSING
        right = could_be(status, entry) and (
            self._has_digest(entry, path, status)
            if entry.digest
            else path in entry.urls or self._is_current(entry, status)
        )
        if not right:
            return FileState.WRONG
        if self._ownership and path == entry.urls[0] and entry.path not in self.verified:
            self._ownership.originals.add(entry.path)
        self.verified[entry.path] = _stamp(status)
        return FileState.PRESENT

    def _has_digest(self, entry: Entry, path: str, status: os.stat_result) -> bool:
        assert entry.digest is not None
        if status.st_size < RECORD_FROM:
            return self._matches_digest(path, status, entry.digest)
        content = ContentId(str(entry.digest))
        record = self.records.of(entry.path, status)
        recorded = record is not None and record.content == content
        if recorded and not self.distrust:
            return True
        right = self._matches_digest(path, status, entry.digest)
        if right and not recorded:
            self._hashed[entry.path] = status, content
        return right

    def _is_current(self, entry: Entry, status: os.stat_result) -> bool:
        """Without a digest: it is the listed version, or another process has only just got it."""
        record = self._record_of(entry, status)
        if record is None:
            return False
        if entry.version is not None:
            return record.content == ContentId(identity_of(None, entry.urls[0]), entry.version)
        return self._is_new(record, entry) and _is_from(record.content, entry)

    def known_version(self, entry: Entry) -> ContentId | None:
        status = status_of(f"{self.root}/{entry.path}")
        record = status and could_be(status, entry) and self._record_of(entry, status)
        if record and record.content.version:
            return replace(record.content, size=record.size)
        return None

    def _record_of(self, entry: Entry, status: os.stat_result) -> Record | None:
        record = self.records.of(entry.path, status)
        return None if record and self._refetch and not self._is_new(record, entry) else record

    def _is_new(self, record: Record, entry: Entry) -> bool:
        """Whether it was written during this call, which may have begun in another process."""
        return record.recent or entry.urls in self.finished

    def stale(self, entries: Sequence[Entry]) -> list[Entry]:
        files = self._ownership.report(entries) if self._ownership else ()
        return [Entry(path=file.path, urls=(), size=file.size) for file in files]

    def check_overwrites(self) -> None:
        if self._guard is not None and os.path.exists(self.root) and not self.is_empty():
            self._guard.check(self._still_holds)

    def open(self) -> None:
        self.check_overwrites()
        self._created = self._missing
        in_folder(self.root, lambda: os.makedirs(self.root, exist_ok=True))
        hide_from_git(self.state)
        if self._update is None or self._ownership is None:
            return
        self._ownership.begin()
        if self._update.request.delete:
            # The others stay until the new version is whole, but these block its paths.
            self._ownership.delete(self._ownership.blocking())

    def key(self, entry: Entry) -> str:
        return short_hash(entry.path)

    def lock(self, entry: Entry) -> FileLock:
        if self._lock_beside:
            return FileLock(f"{self.root}/{entry.path}.lock")
        return FileLock(f"{self.state}/{self.key(entry)}{LOCK}", private=True)

    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        status = os.stat(path)
        self.move_in(entry, path, status, content)
        self.verified[entry.path] = _stamp(status)

    def move_in(self, entry: Entry, path: str, status: os.stat_result, content: ContentId) -> None:
        if self._guard is not None:
            self._guard.before_replacing(entry, path)
        if entry.digest is None or status.st_size >= RECORD_FROM or self.record_all:
            self.records.add(entry.path, status, content)
        final = f"{self.root}/{entry.path}"
        try:
            in_folder(final, lambda: os.replace(path, final))
        except (IsADirectoryError, NotADirectoryError):
            if not (self._ownership and (stale := self._ownership.blocking())):
                raise
            raise DiskError(
                f"{printable(self.root)} holds {quoted_list([file.path for file in stale])} from "
                "another version of its source, where this one needs the path; "
                "add --delete (delete=True) to remove stale files"
            ) from None

    def _still_holds(self, entry: Entry) -> bool:
        status = status_of(f"{self.root}/{entry.path}")
        if status is None or not could_be(status, entry):
            return False
        if self.verified.get(entry.path) == _stamp(status):
            return True
        if entry.digest is None:  # Its source has confirmed it, or another call has fetched it.
            record = self.records.of(entry.path, status)
            return record is not None and _is_from(record.content, entry)
        return self.look(entry) is FileState.PRESENT

    def holds(self, entries: Sequence[Entry]) -> bool:
        return all(map(self._still_holds, entries))

    def finish(self, entries: Sequence[Entry]) -> bool:
        if not self.holds(entries):
            return False
        self._created = []  # It is the result now, even if it is empty.
        self.remove_leftovers(entries)
        if self._ownership and (stale := self._ownership.finish(entries)):
            logger.warning(
                "%s still holds %s from another version of its source, which a program may load; "
                "add --delete (delete=True) to remove stale files",
                *(printable(self.root), quoted_list([file.path for file in stale])),
            )
        with contextlib.suppress(OSError):  # All of this only saves time on a later call.
            for path, (status, content) in self._hashed.items():
                self.records.add(path, status, content)
            self.records.compact()
            if (pin := self._pin) and not pin.unlisted:
                metadata = repo_metadata_in(self.root, pin.source)
                if pin.tree is not None:
                    metadata.keep_tree(pin.commit, pin.tree, known_absent=pin.listed)
                metadata.keep_parts(pin)
                metadata.keep_ref(pin.commit)
        return True

    def tidy(self) -> None:
        remove_or_hide(self.state)
        with contextlib.suppress(OSError):  # The first folder that is not empty ends it.
            for folder in self._created:
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(folder)


def _is_from(content: ContentId, entry: Entry) -> bool:
    return content.identity in (identity_of(None, url) for url in entry.urls)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mtime_ns
