"""A folder that does not exist yet: it is prepared beside its place, and appears in one rename.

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

_NO_LINKS = frozenset({errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EMLINK, errno.EXDEV})


def staging_area(root: str) -> str:
    parent, name = os.path.split(os.path.realpath(root))
    fits = len(os.fsencode(name)) <= 200
    return os.path.join(parent, f".{name if fits else short_hash(name)}{STATE_FOLDER}")


def folder_at(root: str, pin: Pin | None, *, distrust: bool) -> Layout:
    """The layout for `root`: staged if it does not exist, or if an earlier run left work there."""
    there, area = status_of(root), status_of(staging_area(root))
    if there is None or (area is not None and area.st_dev == there.st_dev):
        return StagedFolder(root, pin, distrust=distrust)
    return Folder(root, pin, distrust=distrust)


class StagedFolder(Layout):
    staged = True

    def __init__(self, root: str, pin: Pin | None, *, distrust: bool) -> None:
        super().__init__(distrust=distrust)
        self._area = Folder(staging_area(root), distrust=distrust)
        self._final = Folder(root, pin, distrust=distrust)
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

    def is_bare(self) -> bool:
        return self._area.is_bare() and self._final.is_bare()

    def known_version(self, entry: Entry) -> ContentId | None:
        if content := self._area.known_version(entry):
            self._ready.add(entry.path)  # Either its source confirms it, or it is replaced.
            return content
        return self._final.known_version(entry)

    def start_afresh(self) -> None:
        if not is_in_use(self.state):
            remove_tree(self._area.root)

    def open(self) -> None:
        self._area.open()

    def key(self, entry: Entry) -> str:
        return self._area.key(entry)

    def lock(self, entry: Entry) -> FileLock:
        return self._area.lock(entry)

    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        self._area.publish(entry, path, content)
        self._ready.add(entry.path)

    def locations(self, entry: Entry) -> tuple[str, ...]:
        return self._area.locations(entry) + self._final.locations(entry)

    def finish(self, entries: Sequence[Entry]) -> bool:
        ours = not os.path.exists(self.root) and self._appear(entries)
        if not os.path.exists(self.root):
            return False
        if os.path.exists(self._area.root):
            self._merge(entries)
            self._area.sweep(entries)
        if not all(self._has_landed(entry, renamed=ours) for entry in entries):
            return False
        return self._final.finish(entries)

    def _has_landed(self, entry: Entry, *, renamed: bool) -> bool:
        """Another process may have moved a staged file in, or dropped it for another version."""
        if renamed or entry.digest is None or entry.path not in self._ready:
            return os.path.exists(f"{self.root}/{entry.path}")
        return self._final.look(entry) is FileState.PRESENT

    def _appear(self, entries: Sequence[Entry]) -> bool:
        """Say whether it was we who put the folder in place."""
        if not entries:
            os.makedirs(self.root, exist_ok=True)
            return True
        staged, wanted = self._staged(), {entry.path for entry in entries}
        if not staged >= wanted:
            return False
        partials = leftovers_among(self.state, names_in(self.state))
        if staged == wanted and not any(other.in_use for other in partials):
            _remove_empty_folders(self._area.root)
            return self._rename(self._area.root)
        if appeared := self._appear_by_links(entries):
            self._prune(staged - wanted)
        return appeared

    def _staged(self) -> set[str]:
        area, paths = self._area.root, set[str]()
        for folder, _, names in os.walk(area):
            prefix = f"{folder}/"[len(area) + 1 :]
            if not prefix.startswith(f"{STATE_FOLDER}/"):
                paths.update(prefix + name for name in names)
        return paths

    def _rename(self, folder: str) -> bool:
        try:
            os.rename(folder, os.path.realpath(self.root))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        return True

    def _appear_by_links(self, entries: Sequence[Entry]) -> bool:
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
                self._final.publish(entry, path, content)

    def tidy(self) -> None:
        self._final.tidy()
        with contextlib.suppress(OSError):
            _remove_empty_folders(self._area.root)
            if names_in(self._area.root) == [STATE_FOLDER] and names_in(self.state) == [FILE_NAME]:
                remove(self._area.records.path)
                os.rmdir(self.state)
                os.rmdir(self._area.root)


def _remove_empty_folders(root: str) -> None:
    for folder, _, names in os.walk(root, topdown=False):
        if not names:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
