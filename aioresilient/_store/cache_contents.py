"""What a Hugging Face cache holds, whichever tool has filled it. This removes nothing.

Paths are real ones, so that two links to one file give the same path.
"""

import functools
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from aioresilient._model.paths import STATE_FOLDER
from aioresilient._store.files import names_in, read_if_present, status_of
from aioresilient._store.leftovers import QUIET_AFTER, leftovers_among
from aioresilient._store.lock import is_locked

_REPO_FOLDER = re.compile(r"(model|dataset|space|kernel)s--(.+)")
_HASH = re.compile(r"[0-9a-f]{64}")
_INCOMPLETE = ".incomplete"
_MOST_LINKS = 8

Resolve = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class CachedRevision:
    repo: str
    """As a source is written: `org/name`, or `datasets/org/name`."""
    commit: str
    refs: tuple[str, ...]
    snapshot: str
    files: int
    needs: frozenset[str]
    """Its own files, and every link and blob that they lead to."""
    recorded_use: float


@dataclass(frozen=True, slots=True)
class CachedPartial:
    path: str
    size: int
    in_use: bool

    @property
    def ours(self) -> bool:
        return not self.path.endswith(_INCOMPLETE)

    @property
    def key(self) -> str:
        return os.path.basename(self.path).partition(".")[0]


@dataclass(frozen=True, slots=True)
class CachedRepo:
    name: str
    folder: str
    locks: str
    revisions: tuple[CachedRevision, ...]
    blobs: dict[str, list[str]]
    """Each blob, with itself and what it links to."""
    partials: tuple[CachedPartial, ...]
    busy: bool
    """A download is under way, which may link to any of the blobs."""


@dataclass(slots=True)
class CacheContents:
    folder: str
    repos: list[CachedRepo] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    """The files in huggingface_hub's shared store."""
    data: dict[str, os.stat_result] = field(default_factory=dict)
    """The regular files among all blobs and snapshots."""
    users: Counter[str] = field(default_factory=Counter)
    """How many revisions need each path."""
    repos_using: Counter[str] = field(default_factory=Counter)
    """How many repositories need each path."""
    latest: set[str] = field(default_factory=set)
    """The snapshot of each repository's most recently used revision."""
    unreadable: list[OSError] = field(default_factory=list)

    @property
    def revisions(self) -> list[CachedRevision]:
        """The least recently used comes first."""
        return sorted((r for repo in self.repos for r in repo.revisions), key=self.last_use)

    @property
    def size(self) -> int:
        partials = sum(partial.size for repo in self.repos for partial in repo.partials)
        return partials + sum(status.st_size for status in self.data.values())

    def size_of(self, paths: Iterable[str]) -> int:
        return sum(self.data[path].st_size for path in paths if path in self.data)

    def last_use(self, revision: CachedRevision) -> float:
        """Access times tell of programs that record no use, but a shared blob's may be anyone's.

        Within one repository it counts for the revision that was used last by all other signs.
        """
        users = self.repos_using if revision.snapshot in self.latest else self.users
        own = (path for path in revision.needs if users[path] == 1 and path in self.data)
        return max([revision.recorded_use, *(self.data[path].st_atime for path in own)])


def read_cache(folder: str) -> CacheContents:
    contents = CacheContents(os.path.realpath(folder))
    resolve = functools.cache(os.path.realpath)
    for name in sorted(names_in(contents.folder)):
        match = _REPO_FOLDER.fullmatch(name)
        if match and os.path.isdir(path := f"{contents.folder}/{name}"):
            repo = ("" if match[1] == "model" else f"{match[1]}s/") + match[2].replace("--", "/")
            locks = f"{contents.folder}/.locks/{name}"
            try:
                contents.repos.append(_read_repo(repo, resolve(path), locks, resolve))
            except OSError as error:
                contents.unreadable.append(error)
    contents.shared = list(_shared_files(resolve(f"{contents.folder}/blobs")))
    owned = set(contents.shared)
    for each in contents.repos:
        owned.update(each.blobs)
        contents.repos_using.update({path for one in each.revisions for path in one.needs})
        for revision in each.revisions:
            contents.users.update(revision.needs)
            owned.update(path for path in revision.needs if path.startswith(revision.snapshot))
    for path in owned:
        if (status := status_of(path, follow_symlinks=False)) and stat.S_ISREG(status.st_mode):
            contents.data[path] = status
    revisions = (each.revisions for each in contents.repos if each.revisions)
    contents.latest = {max(each, key=contents.last_use).snapshot for each in revisions}
    return contents


def needed_now(repo: CachedRepo) -> set[str]:
    """Read the repository's snapshots again, for what they need."""
    resolve = functools.cache(os.path.realpath)
    files = _files_in(resolve(f"{repo.folder}/snapshots"))
    return {path for file in files for path in _link_chain(file, resolve)}


def refs_of(repo_folder: str) -> dict[str, str]:
    """The commit of each ref."""
    refs = f"{repo_folder}/refs"
    return {
        os.path.relpath(path, refs): read_if_present(path).decode(errors="replace").strip()
        for path in sorted(_files_in(refs))
    }


def is_being_fetched(repo_folder: str, locks: str) -> bool:
    """Both tools hold a blob's lock. Where locks do not work, our journals still tell."""
    return any(is_locked(f"{locks}/{name}") for name in names_in(locks)) or any(
        partial.in_use for partial in _our_partials(repo_folder)
    )


def _read_repo(name: str, folder: str, locks: str, resolve: Resolve) -> CachedRepo:
    refs, snapshots, revisions = refs_of(folder), resolve(f"{folder}/snapshots"), []
    for commit in names_in(snapshots):
        snapshot = f"{snapshots}/{commit}"
        if (status := status_of(snapshot)) and stat.S_ISDIR(status.st_mode):
            files = list(_files_in(snapshot))
            needs = frozenset(path for file in files for path in _link_chain(file, resolve))
            names = tuple(ref for ref in refs if refs[ref] == commit)
            revisions.append(
                CachedRevision(name, commit, names, snapshot, len(files), needs, status.st_mtime)
            )
    blobs, partials = {}, list(_our_partials(folder))
    for path in _files_in(resolve(f"{folder}/blobs")):
        if path.endswith(_INCOMPLETE):
            partials += _hub_partial(path, locks)
        elif "." not in os.path.basename(path):
            blobs[path] = _link_chain(path, resolve)
    busy = is_being_fetched(folder, locks)
    return CachedRepo(name, folder, locks, tuple(revisions), blobs, tuple(partials), busy)


def _our_partials(repo_folder: str) -> Iterator[CachedPartial]:
    state = f"{repo_folder}/{STATE_FOLDER}"
    for leftover in leftovers_among(state, names_in(state)):
        if status := status_of(leftover.data_path):
            yield CachedPartial(leftover.data_path, status.st_blocks * 512, leftover.in_use)


def _hub_partial(path: str, locks: str) -> Iterator[CachedPartial]:
    if status := status_of(path):
        lock = f"{locks}/{os.path.basename(path).partition('.')[0]}.lock"
        in_use = time.time() - status.st_mtime < QUIET_AFTER or is_locked(lock)
        yield CachedPartial(path, status.st_size, in_use)


def _shared_files(store: str) -> Iterator[str]:
    """Only in a store that is marked as one, and of the layout that we know."""
    if read_if_present(f"{store}/.huggingface-shared-blobs") == b"1\n":
        for folder, _, names in os.walk(store):
            yield from (f"{folder}/{name}" for name in names if _HASH.fullmatch(name))


def _files_in(folder: str) -> Iterator[str]:
    """Unlike `os.walk`, it raises at a folder that it cannot read: that one may need any blob."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(entry.path)
        else:
            yield entry.path


def _link_chain(path: str, resolve: Resolve) -> list[str]:
    """`path`, and each that it leads to, also if the last one is missing."""
    chain = [path]
    while len(chain) < _MOST_LINKS:
        try:
            target = os.readlink(chain[-1])
        except OSError:
            break
        folder, name = os.path.split(os.path.join(os.path.dirname(chain[-1]), target))
        chain.append(f"{resolve(folder)}/{name}")
    return chain
