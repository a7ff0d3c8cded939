"""A folder that does not exist yet: it is prepared beside its place, and appears in one rename.

Processes that want the same folder share the staging area, so any of them may find that the folder
has appeared meanwhile. Its files then count, and what is still staged moves in one by one.
"""

import contextlib
import errno
import os
from collections.abc import Sequence

from aioresilient._plan.entry import Entry
from aioresilient._plan.paths import STATE_FOLDER
from aioresilient._plan.pin import Pin
from aioresilient._store.files import names_in, remove, status_of
from aioresilient._store.folder import Folder
from aioresilient._store.layout import Content, Finding, Layout, short_hash
from aioresilient._store.lock import FileLock
from aioresilient._store.records import FILE_NAME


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
        self.root = root
        self.state = self._area.state

    def look(self, entry: Entry) -> Finding:
        # In this order, a file that moves from one to the other meanwhile is still found.
        if self._area.look(entry) is Finding.PRESENT:
            self._ready.add(entry.path)
            return Finding.PRESENT
        return self._final.look(entry)

    def known_version(self, entry: Entry) -> Content | None:
        if content := self._area.known_version(entry):
            self._ready.add(entry.path)  # Either its source confirms it, or it is replaced.
            return content
        return self._final.known_version(entry)

    def start_afresh(self) -> None:
        import shutil

        shutil.rmtree(self._area.root, ignore_errors=True)

    def open(self) -> None:
        self._area.open()

    def key(self, entry: Entry) -> str:
        return self._area.key(entry)

    def lock(self, entry: Entry) -> FileLock:
        return self._area.lock(entry)

    def publish(self, entry: Entry, path: str, content: Content) -> None:
        self._area.publish(entry, path, content)
        self._ready.add(entry.path)

    def locations(self, entry: Entry) -> tuple[str, ...]:
        return self._area.locations(entry) + self._final.locations(entry)

    def finish(self, entries: Sequence[Entry]) -> bool:
        wanted = {entry.path for entry in entries}
        if not os.path.exists(self.root) and not self._appear(wanted):
            return False
        if os.path.exists(self._area.root):
            self._merge(entries)
        if not all(os.path.exists(f"{self.root}/{path}") for path in wanted):
            return False
        return self._final.finish(entries)

    def _appear(self, wanted: set[str]) -> bool:
        if not wanted:
            self.open()
        if self._prune(wanted) == len(wanted):
            self._area.tidy()
            try:
                os.rename(self._area.root, os.path.realpath(self.root))
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                    raise
        return os.path.exists(self.root)

    def _prune(self, wanted: set[str]) -> int:
        """Remove what an earlier run staged for another choice of files. Count what stays."""
        area, kept = self._area.root, 0
        for folder, _, names in os.walk(area, topdown=False):
            prefix = f"{folder}/"[len(area) + 1 :]
            if prefix.startswith(f"{STATE_FOLDER}/"):
                continue
            for name in names:
                if prefix + name in wanted:
                    kept += 1
                else:
                    remove(f"{folder}/{name}")
            if prefix:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        return kept

    def _merge(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            path = f"{self._area.root}/{entry.path}"
            if entry.path not in self._ready:
                remove(path)
            elif status := status_of(path):
                record = self._area.records.of(entry.path, status)
                content = record.content if record else Content(str(entry.digest))
                with contextlib.suppress(FileNotFoundError):  # Another process has moved it.
                    self._final.publish(entry, path, content)

    def tidy(self) -> None:
        self._final.tidy()
        with contextlib.suppress(OSError):
            for folder, _, _ in os.walk(self._area.root, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            if names_in(self._area.root) == [STATE_FOLDER] and names_in(self.state) == [FILE_NAME]:
                remove(self._area.records.path)
                os.rmdir(self.state)
                os.rmdir(self._area.root)
