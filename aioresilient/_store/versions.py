"""Other versions of a repository's files, in the destination or the cache. It writes nothing.

Their bytes are not checked here: the digest of the new file decides whether they were right.
"""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from aioresilient._model.entry import Entry
from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import STATE_FOLDER
from aioresilient._model.tree import is_hash
from aioresilient._store.files import names_in, read_if_present, status_of
from aioresilient._store.local_dir import metadata_folder
from aioresilient._store.receipts import Installed, in_listings, in_receipts
from aioresilient._store.records import Records

_MOST_VERSIONS = 3
_MOST_SNAPSHOTS = 32
_SMALLEST_VERSION = 1 << 20


class Version(NamedTuple):
    """A file on this machine, and a commit that should have the same."""

    path: str
    size: int
    commit: str


def other_versions(
    files: Sequence[tuple[Entry, str]], repo: RepoLocation, root: str, cache: str
) -> dict[str, list[Version]]:
    """By an entry's path, the latest first. Each entry comes with its path in the repository."""
    found: dict[str, list[Version]] = {}
    with contextlib.suppress(OSError):
        folder, snapshots = _FolderVersions(root, repo), _snapshots(cache, repo)
        for entry, path in files:
            cached = (_version(f"{at}/{path}", os.path.basename(at)) for at in snapshots)
            if versions := _distinct(chain([folder.version_of(entry)], cached), entry):
                found[entry.path] = versions
    return found


def _snapshots(cache: str, repo: RepoLocation) -> list[str]:
    folder = os.path.join(cache, repo.folder, "snapshots")
    with contextlib.suppress(OSError):
        names = (name for name in names_in(folder) if is_hash(name) and name != repo.revision)
        paths = sorted((f"{folder}/{name}" for name in names), key=os.path.getmtime, reverse=True)
        return paths[:_MOST_SNAPSHOTS]
    return []


def _version(path: str, commit: str) -> Version | None:
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return Version(os.path.realpath(path), status.st_size, commit)
    return None


def _distinct(versions: Iterator[Version | None], entry: Entry) -> list[Version]:
    """Many snapshots may link to one blob. The entry's own blob is no other version."""
    assert entry.digest is not None
    by_path: dict[str, Version] = {}
    for version in filter(None, versions):
        if version.size >= _SMALLEST_VERSION and os.path.basename(version.path) != entry.digest.hex:
            by_path.setdefault(version.path, version)
    return list(by_path.values())[:_MOST_VERSIONS]


class _FolderVersions:
    """A plain folder's file does not show its commit, but whoever fetched it has noted that."""

    def __init__(self, root: str, repo: RepoLocation) -> None:
        self._root = root
        state = os.path.join(root, STATE_FOLDER)
        self._records = Records(state)
        self._installed: dict[str, list[Installed]] = {}
        for file in chain(in_receipts(state), in_listings(os.path.join(state, repo.folder))):
            self._installed.setdefault(file.path, []).append(file)

    def version_of(self, entry: Entry) -> Version | None:
        path = f"{self._root}/{entry.path}"
        if (status := status_of(path)) is None:
            return None
        record = self._records.of(entry.path, status)
        for file in (*self._installed.get(entry.path, ()), *self._noted_by_hub(entry, status)):
            is_it = file.size == status.st_size and file.digest != str(entry.digest)
            is_it &= record is None or record.content.identity == file.digest
            if is_it and file.version and is_hash(file.version):
                return _version(path, file.version)
        return None

    def _noted_by_hub(self, entry: Entry, status: os.stat_result) -> Iterator[Installed]:
        note = read_if_present(f"{metadata_folder(self._root)}/download/{entry.path}.metadata")
        with contextlib.suppress(ValueError):
            commit, etag, _ = note.decode().split()
            yield Installed(entry.path, status.st_size, f"sha256:{etag}", commit)
