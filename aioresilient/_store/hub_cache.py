"""The standard Hugging Face cache, shared both ways with huggingface_hub."""

import contextlib
import errno
import os
from collections.abc import Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.paths import STATE_FOLDER, printable, quoted_list
from aioresilient._model.pin import Pin
from aioresilient._model.tree import entries_of
from aioresilient._progress.log import logger
from aioresilient._store.files import (
    copy_synced,
    files_under,
    in_folder,
    names_in,
    remove,
    status_of,
    temporary_in,
    write_atomically,
)
from aioresilient._store.last_use import record_use
from aioresilient._store.layout import ContentId, FileState, Layout, could_be
from aioresilient._store.lock import FileLock
from aioresilient._store.repo_metadata import RepoMetadata
from aioresilient._store.shared_blobs import replace_shared, shared_copy

_NO_SYMLINKS = frozenset(
    {errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.EACCES}
)
_CANNOT_REPLACE = frozenset({errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV})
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
        self._made_private_tree = False
        self.root = self._snapshot(pin.commit)
        self.state = os.path.join(self._repo, STATE_FOLDER)
        self._metadata = RepoMetadata(self._repo, pin.source, staging=self.state)
        self._unlisted = pin.tree is not None and self._is_used_unlisted()

    def _snapshot(self, commit: str) -> str:
        return os.path.join(self._repo, "snapshots", commit)

    def look(self, entry: Entry) -> FileState:
        return self._check(f"{self.root}/{entry.path}", entry)

    def _check(self, path: str, entry: Entry) -> FileState:
        status = status_of(path)
        if status is None:
            return FileState.MISSING
        right = could_be(status, entry) and (
            not self.distrust
            or not entry.digest
            or self._matches_digest(path, status, entry.digest)
        )
        return FileState.PRESENT if right else FileState.WRONG

    def needs_bytes(self, entry: Entry) -> bool:
        return self._check(self._blob(entry), entry) is not FileState.PRESENT

    def stale(self, entries: Sequence[Entry]) -> list[Entry]:
        """No file is, but `verify` should tell if programs would load another commit."""
        pin, commit = self._pin, self._metadata.commit()
        if self.distrust and pin.from_lock and commit != pin.commit and self.holds(entries):
            logger.warning(
                "Offline, programs find %s as %s of %s, and not the locked %.12s; "
                "'get' puts the ref there",
                *((commit or "nothing")[:12], pin.source.revision, pin.source.repo, pin.commit),
            )
        return []

    def open(self) -> None:
        for folder in (os.path.join(self._repo, "blobs"), os.path.dirname(self.root)):
            os.makedirs(folder, exist_ok=True)
        tag = os.path.join(self._cache, "CACHEDIR.TAG")
        if not os.path.exists(tag):
            with contextlib.suppress(OSError):
                write_atomically(tag, _CACHE_TAG, staging=self.state, sync=False)
        # Before any link: the listing is what tells half a snapshot from a whole one.
        pin = self._pin
        if pin.tree is not None and self._unlisted:
            self._made_private_tree |= self._metadata.keep_private_tree(pin.commit, pin.tree)
        elif pin.tree is not None:
            self._metadata.keep_tree(pin.commit, pin.tree, known_absent=pin.listed)
        self._metadata.keep_parts(pin)
        self._opened = True

    def _is_used_unlisted(self) -> bool:
        """Whether this snapshot, or the one that it succeeds, was filled without a listing.

        Offline, huggingface_hub serves such a snapshot. With a listing, it would demand every file.
        """
        if self._metadata.has_tree(self._pin.commit):
            return False
        commits = filter(None, {self._pin.commit, self._metadata.commit()})
        return any(map(self._has_unlisted_files, commits))

    def _has_unlisted_files(self, commit: str) -> bool:
        if self._metadata.has_tree(commit):
            return False
        listed = self._metadata.files_in_parts(commit)
        return any(path not in listed for path in files_under(self._snapshot(commit)))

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
        self._link_or_copy(entry)
        return True

    def foreign_progress(self, entry: Entry) -> int | None:
        blobs, key = os.path.split(self._blob(entry))
        names = (name for name in names_in(blobs) if name.startswith(key) and name != key)
        statuses = filter(None, (status_of(os.path.join(blobs, name)) for name in names))
        return max((min(s.st_size, s.st_blocks * 512) for s in statuses), default=None)

    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        blob = self._blob(entry)
        if os.path.exists(blob):  # It is corrupt, and other snapshots may use it.
            self._replace_blob(path, blob)
            self._link_or_copy(entry)
        elif self._symlinks:
            in_folder(blob, lambda: os.replace(path, blob))
            if not self._link(entry):
                self._move_in(blob, entry)
        else:
            self._move_in(path, entry)

    def _replace_blob(self, path: str, blob: str) -> None:
        if shared := shared_copy(self._cache, blob):
            try:
                return replace_shared(path, shared)
            except OSError as error:
                if error.errno not in _CANNOT_REPLACE:
                    raise
                logger.warning(
                    "%s is corrupt and cannot be replaced (%s); have its owner delete it",
                    *(printable(shared), error.strerror),
                )
        return os.replace(path, blob)

    def _link_or_copy(self, entry: Entry) -> None:
        if not self._link(entry):
            copy = temporary_in(self.state, self.key(entry))
            copy_synced(self._blob(entry), copy)
            self._move_in(copy, entry)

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
        # A plain hit has only just been checked.
        if (self._opened or self.distrust) and not self.holds(entries):
            return False
        self.remove_leftovers([entry for entry in entries if entry.digest])
        try:
            os.makedirs(self.root, exist_ok=True)
            self._finish_tree()
            self._move_ref(entries)
        except OSError:
            # A cache that cannot be written serves hits, but a lock file asks for its ref too.
            if self._opened or self._pin.from_lock:
                raise
        record_use(self.root)
        return True

    def holds(self, entries: Sequence[Entry]) -> bool:
        return all(map(self._is_in_snapshot, entries))

    def _is_in_snapshot(self, entry: Entry) -> bool:
        status = status_of(f"{self.root}/{entry.path}")
        return status is not None and could_be(status, entry)

    def _is_complete(self) -> bool:
        tree = self._pin.tree
        return tree is not None and all(os.path.exists(f"{self.root}/{path}") for path in tree)

    def _finish_tree(self) -> None:
        commit, tree = self._pin.commit, self._pin.tree
        if not self._opened:
            self._metadata.keep_parts(self._pin)
        if tree is None:
            return
        if not self._unlisted:
            self._metadata.keep_tree(
                commit, tree, known_absent=self._pin.listed and not self._opened
            )
        elif self._is_complete():
            self._metadata.keep_tree(commit, tree, known_absent=True)
            self._metadata.drop_private_tree(commit)
        elif self._made_private_tree:  # It stays only after a call that was interrupted.
            self._metadata.drop_private_tree(commit)

    def _move_ref(self, entries: Sequence[Entry]) -> None:
        """Offline, programs follow the ref. So moving it must not take their files away."""
        pin, previous = self._pin, self._metadata.commit()
        if previous and previous != pin.commit and pin.ref_assumed:
            logger.warning(
                "The lock file of %s does not name its branch, so main stays at %.12s; "
                "give main as the revision to move it",
                *(pin.source.repo, previous),
            )
            return
        if previous and previous != pin.commit and not self._is_complete():
            old = self._snapshot(previous)
            lost = {path for path in files_under(old) if not os.path.exists(f"{self.root}/{path}")}
            # A lock file asks for its own commit, even where the older one has the same files.
            if lost and not pin.from_lock and all(self._is_linked(old, entry) for entry in entries):
                record_use(old)  # It keeps the ref, so it is the one that must not be evicted.
                return
            listed = pin.files
            for entry in entries_of({p: listed[p] for p in lost & listed.keys()}, ""):
                if not self.needs_bytes(entry) and self._link(entry):
                    lost.remove(entry.path)
            if lost:
                logger.warning(
                    "%s has changed, and offline programs no longer find %s; "
                    "fetch the files that they need too",
                    *(pin.source.repo, quoted_list(sorted(lost))),
                )
        self._metadata.keep_ref(pin.commit)

    def _is_linked(self, snapshot: str, entry: Entry) -> bool:
        return os.path.realpath(f"{snapshot}/{entry.path}") == os.path.realpath(self._blob(entry))

    def tidy(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.state)
