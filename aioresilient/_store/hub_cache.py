"""The standard Hugging Face cache, shared both ways with huggingface_hub."""

import contextlib
import errno
import os
from collections.abc import Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.paths import STATE_FOLDER
from aioresilient._model.pin import Pin
from aioresilient._store.files import (
    copy_synced,
    in_folder,
    names_in,
    remove,
    status_of,
    temporary_in,
    write_atomically,
)
from aioresilient._store.layout import ContentId, FileState, Layout, could_be
from aioresilient._store.lock import FileLock
from aioresilient._store.repo_metadata import RepoMetadata

_NO_SYMLINKS = frozenset({errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, errno.EACCES})
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n# Backups may skip this cache.\n"


class HubCache(Layout):
    def __init__(self, cache: str, pin: Pin, *, symlinks: bool, distrust: bool) -> None:
        super().__init__(distrust=distrust)
        self._cache = cache
        self._pin = pin
        self._symlinks = symlinks
        self._repo = os.path.join(cache, pin.source.folder)
        self._locks = os.path.join(cache, ".locks", pin.source.folder)
        self._opened = False
        self.root = os.path.join(self._repo, "snapshots", pin.commit)
        self.state = os.path.join(self._repo, STATE_FOLDER)
        self._notes = RepoMetadata(self._repo, pin.source, staging=self.state)

    def look(self, entry: Entry) -> FileState:
        return self._judge(f"{self.root}/{entry.path}", entry)

    def _judge(self, path: str, entry: Entry) -> FileState:
        status = status_of(path)
        if status is None:
            return FileState.MISSING
        right = could_be(status, entry) and (
            not self.distrust or not entry.digest or self._hashes_right(path, status, entry.digest)
        )
        return FileState.PRESENT if right else FileState.WRONG

    def needs_bytes(self, entry: Entry) -> bool:
        return self._judge(self._blob(entry), entry) is not FileState.PRESENT

    def open(self) -> None:
        for folder in (os.path.join(self._repo, "blobs"), os.path.dirname(self.root)):
            os.makedirs(folder, exist_ok=True)
        tag = os.path.join(self._cache, "CACHEDIR.TAG")
        if not os.path.exists(tag):
            with contextlib.suppress(OSError):
                write_atomically(tag, _CACHE_TAG, staging=self.state, sync=False)
        self._keep_tree()  # Before any link: it is what tells half a snapshot from a whole one.
        self._opened = True

    def _keep_tree(self) -> None:
        pin = self._pin
        if pin.tree is not None:
            self._notes.keep_tree(pin.commit, pin.tree, known_absent=pin.listed)

    def key(self, entry: Entry) -> str:
        assert entry.digest is not None
        return entry.digest.hex

    def _blob(self, entry: Entry) -> str:
        return f"{self._repo}/blobs/{self.key(entry)}"

    def lock(self, entry: Entry) -> FileLock:
        return FileLock(f"{self._locks}/{self.key(entry)}.lock")

    def settle(self, entry: Entry) -> bool:
        if super().settle(entry):
            return True
        if self.needs_bytes(entry):
            return False
        if not self._link(entry):
            copy = temporary_in(self.state, self.key(entry))
            copy_synced(self._blob(entry), copy)
            self._move_in(copy, entry)
        return True

    def foreign_progress(self, entry: Entry) -> int | None:
        blobs, key = os.path.split(self._blob(entry))
        names = (name for name in names_in(blobs) if name.startswith(key) and name != key)
        statuses = filter(None, (status_of(os.path.join(blobs, name)) for name in names))
        return max((min(s.st_size, s.st_blocks * 512) for s in statuses), default=None)

    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        if not self._symlinks:
            self._move_in(path, entry)
            return
        blob = self._blob(entry)
        in_folder(blob, lambda: os.replace(path, blob))
        if not self._link(entry):
            self._move_in(blob, entry)

    def _move_in(self, path: str, entry: Entry) -> None:
        final = f"{self.root}/{entry.path}"
        in_folder(final, lambda: os.replace(path, final))

    def _link(self, entry: Entry) -> bool:
        """Point the snapshot at the blob. False where there are no symbolic links."""
        if not self._symlinks:
            return False
        link = f"{self.root}/{entry.path}"
        target = f"{'../' * (2 + entry.path.count('/'))}blobs/{self.key(entry)}"
        try:
            in_folder(link, lambda: os.symlink(target, link))
        except FileExistsError:
            spare = temporary_in(self.state, self.key(entry))
            in_folder(spare, lambda: os.symlink(target, spare))
            try:
                os.replace(spare, link)
            finally:
                remove(spare)
        except OSError as error:
            if error.errno not in _NO_SYMLINKS:
                raise
            return False
        return True

    def finish(self, entries: Sequence[Entry]) -> bool:
        self.sweep([entry for entry in entries if entry.digest])
        try:
            if not self._opened:
                self._keep_tree()
            os.makedirs(self.root, exist_ok=True)
            self._notes.keep_ref(self._pin.commit)
        except OSError:
            if self._opened:  # A hit is served from a cache that cannot be written, too.
                raise
        return True

    def tidy(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.state)
