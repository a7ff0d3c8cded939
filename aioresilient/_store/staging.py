"""A folder that does not exist yet: it is filled under another name, and appears in one rename.

Processes that want the same folder share the staging area, so any of them may find that the folder
has appeared meanwhile. Its files then count, and what is still staged moves in one by one.
"""

import contextlib
import errno
import os
import time
from collections.abc import Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.paths import STATE_FOLDER
from aioresilient._model.pin import Pin
from aioresilient._store.files import (
    files_under,
    in_folder,
    names_in,
    remove,
    remove_tree,
    status_of,
    temporary_in,
)
from aioresilient._store.folder import Folder
from aioresilient._store.layout import ContentId, FileState, Layout, identity_of, short_hash
from aioresilient._store.leftovers import is_in_use, leftovers_among
from aioresilient._store.lock import FileLock
from aioresilient._store.records import FILE_NAME
from aioresilient._store.state_folder import GITIGNORE, remove_if_unused
from aioresilient._store.update import Update

_NO_LINKS = frozenset(
    {errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EMLINK, errno.EXDEV}
)


def staging_area(root: str) -> str:
    parent, name = os.path.split(os.path.realpath(root))
    fits = len(os.fsencode(name)) <= 200
    return os.path.join(parent, f".{name if fits else short_hash(name)}{STATE_FOLDER}")


def folder_at(root: str, pin: Pin | None, update: Update) -> Layout:
    """The layout for `root`: staged if it does not exist, or if an earlier run left work there."""
    there, area = status_of(root), status_of(staging_area(root))
    if there is None or (area is not None and area.st_dev == there.st_dev):
        return StagedFolder(root, pin, update)
    return Folder(root, pin, distrust=update.request.distrust, update=update)


class StagedFolder(Layout):
    staged = True

    def __init__(self, root: str, pin: Pin | None, update: Update) -> None:
        distrust = update.request.distrust
        super().__init__(distrust=distrust)
        self._area = Folder(staging_area(root), distrust=distrust)
        self._final = Folder(root, pin, distrust=distrust, update=update)
        self._area.verified = self._final.verified
        self._area.record_all = self._final.record_all
        self._area.finished = self._final.finished
        self._existed = os.path.exists(root)
        self._ready: set[str] = set()
        """Staged files that are known to be right."""
        self._began = time.time()
        self.root = root
        self.state = self._area.state

    def look(self, entry: Entry) -> FileState:
        # In this order, a file that moves from one to the other meanwhile is still found.
        if self._area.look(entry) is FileState.PRESENT:
            self._ready.add(entry.path)
            return FileState.PRESENT
        self._ready.discard(entry.path)
        return self._final.look(entry)

    def is_empty(self) -> bool:
        return self._area.is_empty() and self._final.is_empty()

    def known_version(self, entry: Entry) -> ContentId | None:
        if content := self._area.known_version(entry):
            self._ready.add(entry.path)  # Either its source confirms it, or it is replaced.
            return content
        return self._final.known_version(entry)

    def stale(self, entries: Sequence[Entry]) -> list[Entry]:
        return self._final.stale(entries)

    def check_overwrites(self) -> None:
        self._final.check_overwrites()

    def start_afresh(self) -> None:
        if not is_in_use(self.state):
            remove_tree(self._area.root)

    def open(self) -> None:
        self._open_final()
        self._area.open()

    def _open_final(self) -> None:
        """A folder that was there at the start may hold the user's files, and stale ones."""
        if self._existed:
            self._final.open()
            self._existed = False

    def key(self, entry: Entry) -> str:
        return self._area.key(entry)

    def lock(self, entry: Entry) -> FileLock:
        return self._area.lock(entry)

    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        self._area.publish(entry, path, content)
        self._ready.add(entry.path)

    def locations(self, entry: Entry) -> tuple[str, ...]:
        return self._area.locations(entry) + self._final.locations(entry)

    def holds(self, entries: Sequence[Entry]) -> bool:
        return self._final.holds(entries)

    def finish(self, entries: Sequence[Entry]) -> bool:
        self._open_final()
        if not os.path.exists(self.root):
            self._move_into_place(entries)
        if not os.path.exists(self.root):
            return False
        if os.path.exists(self._area.root):
            self._merge(entries)
            self._area.remove_leftovers(entries)
        return self._final.finish(entries)

    def finish_partly(self, entries: Sequence[Entry]) -> None:
        self._open_final()
        if not os.path.exists(self.root):
            self._final.open()  # Its receipt tells a later call whose these files are.
        self._merge(entries)

    def _move_into_place(self, entries: Sequence[Entry]) -> None:
        """Put the folder in place, unless a staged file is gone or another process is quicker."""
        if not entries:
            os.makedirs(self.root, exist_ok=True)
            return
        staged, wanted = self._staged(), {entry.path for entry in entries}
        if not staged >= wanted:
            return
        partials = leftovers_among(self.state, names_in(self.state))
        if staged == wanted and not any(other.in_use for other in partials):
            _remove_empty_folders(self._area.root)
            self._rename(self._area.root)
        elif self._move_into_place_by_links(entries):
            self._prune(staged - wanted)

    def _staged(self) -> set[str]:
        paths = files_under(self._area.root)
        return {path for path in paths if not path.startswith(f"{STATE_FOLDER}/")}

    def _rename(self, folder: str) -> bool:
        try:
            os.rename(folder, os.path.realpath(self.root))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        return True

    def _move_into_place_by_links(self, entries: Sequence[Entry]) -> bool:
        """The area holds others' work too, so it stays, and our files are linked into a copy."""
        copy = temporary_in(self.state, self.key(entries[0]))
        try:
            for entry in entries:
                self._link(entry.path, copy)
            with contextlib.suppress(FileNotFoundError):
                self._link(f"{STATE_FOLDER}/{FILE_NAME}", copy)
            return self._rename(copy)
        except FileNotFoundError:  # Another process was quicker.
            return False
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            os.makedirs(self.root, exist_ok=True)
            return True
        finally:
            remove_tree(copy)

    def _link(self, path: str, copy: str) -> None:
        source, link = f"{self._area.root}/{path}", f"{copy}/{path}"
        os.stat(source)  # Or its absence would be taken for that of the link's folder.
        in_folder(link, lambda: os.link(source, link))

    def _prune(self, unwanted: set[str]) -> None:
        """Remove what an earlier run staged for another commit or another choice of files."""
        if unwanted and not is_in_use(self.state):
            for path in (f"{self._area.root}/{path}" for path in unwanted):
                if (status := status_of(path)) and status.st_mtime < self._began:
                    remove(path)

    def _merge(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            path = f"{self._area.root}/{entry.path}"
            if (status := status_of(path)) is None:
                continue
            there = status_of(f"{self.root}/{entry.path}")
            if entry.path not in self._ready or (there and os.path.samestat(status, there)):
                remove(path)
                continue
            record = self._area.records.of(entry.path, status)
            content = record.content if record else ContentId(identity_of(entry.digest, ""))
            with contextlib.suppress(FileNotFoundError):  # Another process has moved it.
                self._final.move_in(entry, path, status, content)

    def tidy(self) -> None:
        self._final.tidy()
        with contextlib.suppress(OSError):
            _remove_empty_folders(self._area.root)
            in_state = set(names_in(self.state))
            if names_in(self._area.root) == [STATE_FOLDER] and in_state <= {FILE_NAME, GITIGNORE}:
                remove(self._area.records.path)
                remove_if_unused(self.state)
                os.rmdir(self._area.root)
            if not os.path.exists(self._area.root):
                self._area.tidy()  # For the parent folders that it made.


def _remove_empty_folders(root: str) -> None:
    for folder, _, names in os.walk(root, topdown=False):
        if not names:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
