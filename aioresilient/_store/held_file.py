"""One file whose lock the caller holds, and whose links and records are the caller's to keep."""

import os
from collections.abc import Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.request import HeldFile
from aioresilient._store.files import in_folder, status_of
from aioresilient._store.layout import ContentId, FileState, Layout, could_be
from aioresilient._store.leftovers import LOCK
from aioresilient._store.lock import FileLock
from aioresilient._store.state_folder import hide_from_git, remove_if_unused


class HeldFileLayout(Layout):
    """The caller has found the file missing or wrong, so one that is there at first is replaced."""

    def __init__(self, file: HeldFile) -> None:
        super().__init__(distrust=False)
        self.root = os.path.dirname(file.path)
        self.state = file.state
        self._file = file
        self._outdated = status_of(file.path)
        self._published = False

    def look(self, entry: Entry) -> FileState:
        status = status_of(self._file.path)
        if status is None:
            return FileState.MISSING
        right = could_be(status, entry) and (self._published or self._has_arrived(entry, status))
        return FileState.PRESENT if right else FileState.WRONG

    def _has_arrived(self, entry: Entry, status: os.stat_result) -> bool:
        """From another process, where the file system grants the caller's lock to everyone."""
        if entry.digest is None or (self._outdated and os.path.samestat(status, self._outdated)):
            return False
        return self._matches_digest(self._file.path, status, entry.digest)

    def open(self) -> None:
        hide_from_git(self.state)

    def key(self, entry: Entry) -> str:
        return self._file.key

    def lock(self, entry: Entry) -> FileLock:
        return FileLock(f"{self.state}/{self._file.key}{LOCK}", private=True)

    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        in_folder(self._file.path, lambda: os.replace(path, self._file.path))
        self._published = True

    def locations(self, entry: Entry) -> tuple[str, ...]:
        return (self._file.path,)

    def holds(self, entries: Sequence[Entry]) -> bool:
        return all(self.look(entry) is FileState.PRESENT for entry in entries)

    def finish(self, entries: Sequence[Entry]) -> bool:
        self.remove_leftovers(entries)
        return self.holds(entries)

    def tidy(self) -> None:
        remove_if_unused(self.state)
