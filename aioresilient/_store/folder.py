"""A plain folder. Only the listed files and our own state folder are ever touched in it."""

import contextlib
import os
from collections.abc import Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import STATE_FOLDER
from aioresilient._model.pin import Pin
from aioresilient._store.files import in_folder, status_of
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
from aioresilient._store.records import Records
from aioresilient._store.repo_metadata import RepoMetadata

_WORTH_A_RECORD = 4 << 20
"""A smaller file that has a digest is simply hashed again."""


def repo_metadata_in(root: str, source: RepoLocation) -> RepoMetadata:
    """What a folder remembers of the repository that it holds, for when the Hub cannot be asked."""
    state = os.path.join(root, STATE_FOLDER)
    return RepoMetadata(os.path.join(state, source.folder), source, staging=state)


class Folder(Layout):
    def __init__(
        self, root: str, pin: Pin | None = None, *, distrust: bool, lock_beside: bool = False
    ) -> None:
        super().__init__(distrust=distrust)
        self.root = root
        self.state = os.path.join(root, STATE_FOLDER)
        self.records = Records(self.state)
        self.records.catch_up()
        self._pin = pin
        self._lock_beside = lock_beside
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
        return FileState.PRESENT if right else FileState.WRONG

    def _has_digest(self, entry: Entry, path: str, status: os.stat_result) -> bool:
        assert entry.digest is not None
        if status.st_size < _WORTH_A_RECORD:
            return self._hashes_right(path, status, entry.digest)
        content = ContentId(str(entry.digest))
        record = self.records.of(entry.path, status)
        recorded = record is not None and record.content == content
        if recorded and not self.distrust:
            return True
        right = self._hashes_right(path, status, entry.digest)
        if right and not recorded:
            self._hashed[entry.path] = status, content
        return right

    def _is_current(self, entry: Entry, status: os.stat_result) -> bool:
        """Without a digest: it is the listed version, or another process has only just got it."""
        record = self.records.of(entry.path, status)
        if record is None:
            return False
        if entry.version is not None:
            return record.content == ContentId(identity_of(None, entry.urls[0]), entry.version)
        places = (identity_of(None, url) for url in entry.urls)
        return record.recent and record.content.identity in places

    def known_version(self, entry: Entry) -> ContentId | None:
        status = status_of(f"{self.root}/{entry.path}")
        record = status and could_be(status, entry) and self.records.of(entry.path, status)
        return record.content if record and record.content.version else None

    def open(self) -> None:
        os.makedirs(self.root, exist_ok=True)

    def key(self, entry: Entry) -> str:
        return short_hash(entry.path)

    def lock(self, entry: Entry) -> FileLock:
        if self._lock_beside:
            return FileLock(f"{self.root}/{entry.path}.lock")
        return FileLock(f"{self.state}/{self.key(entry)}{LOCK}", private=True)

    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        if entry.digest is None or (entry.size or os.stat(path).st_size) >= _WORTH_A_RECORD:
            self.records.add(entry.path, os.stat(path), content)
        final = f"{self.root}/{entry.path}"
        in_folder(final, lambda: os.replace(path, final))

    def finish(self, entries: Sequence[Entry]) -> bool:
        self.sweep(entries)
        with contextlib.suppress(OSError):  # All of this only saves time on a later call.
            for path, (status, content) in self._hashed.items():
                self.records.add(path, status, content)
            self.records.compact()
            if (pin := self._pin) and pin.tree is not None:
                notes = repo_metadata_in(self.root, pin.source)
                notes.keep_tree(pin.commit, pin.tree, known_absent=pin.listed)
                notes.keep_ref(pin.commit)
        return True

    def tidy(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.state)
