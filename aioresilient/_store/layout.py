"""What every kind of destination can do. All of it blocks, and any thread may call it."""

import contextlib
import functools
import hashlib
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import field
from enum import Enum, auto

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.record import record
from aioresilient._model.urls import without_signature
from aioresilient._store.files import (
    TEMPORARY,
    matches,
    names_in,
    remove,
    remove_tree,
    status_of,
)
from aioresilient._store.journal import Header
from aioresilient._store.leftovers import (
    DATA,
    JOURNAL,
    LOCK,
    Leftover,
    drop_free_locks,
    leftovers_among,
    saved_progress,
)
from aioresilient._store.lock import FileLock
from aioresilient._store.volume import Space, free_bytes, nearest_folder, no_room

_TEMPORARY_SUFFIXES = (DATA, JOURNAL, LOCK, TEMPORARY)


class FileState(Enum):
    PRESENT = auto()
    MISSING = auto()
    WRONG = auto()
    """A file is there, but is not known to be the right one."""


@record
class ContentId:
    """What a file's bytes are."""

    identity: str
    version: str | None = None
    """Without a digest, the validator that their server gave."""
    size: int | None = field(default=None, compare=False)
    """Of the file that is there. Some servers give every version the same validator."""

    def describes(self, version: str | None, size: int | None) -> bool:
        """Whether a server that tells this version and size still has these bytes."""
        return version == self.version and size in (None, self.size)


def identity_of(digest: Digest | None, url: str) -> str:
    """Names bytes by their digest, or else by their URL, in a form that is safe to store."""
    return str(digest) if digest else f"place:{short_hash(without_signature(url))}"


@functools.lru_cache(maxsize=64)
def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class Layout(ABC):
    root: str
    """Where the files will be when the call returns."""
    state: str
    """The folder for partial files, on the same file system."""
    staged = False
    """Files reach `root` only in `finish`."""

    def __init__(self, *, distrust: bool) -> None:
        self.distrust = distrust
        self._mismatches: set[tuple[object, ...]] = set()

    @abstractmethod
    def look(self, entry: Entry) -> FileState:
        """Check the file that is there. It writes nothing."""

    def is_empty(self) -> bool:
        """Whether every file is surely missing, which spares a look at each."""
        try:
            with os.scandir(self.root) as names:
                return next(names, None) is None
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def known_version(self, entry: Entry) -> ContentId | None:
        """What the file that is there came from, so that its source can be asked if that holds."""
        return None

    def has_listed_version(self, entry: Entry) -> bool:
        """Whether the file that is there came from the first URL, with the entry's validator."""
        listed = ContentId(identity_of(None, entry.urls[0]), entry.version)
        return self.known_version(entry) == listed

    def needs_bytes(self, entry: Entry) -> bool:
        """Whether a file that is not present must be fetched, and not merely linked."""
        return True

    def stale(self, entries: Sequence[Entry]) -> list[Entry]:
        """The files that another version of the source left. It writes nothing."""
        return []

    def check_overwrites(self) -> None:  # noqa: B027 - the cache holds no file of the user's
        """Refuse, or warn, if a file that is not ours would be replaced. `open` does so too."""

    def start_afresh(self) -> None:  # noqa: B027 - only a staged folder has any
        """Drop the whole files that earlier runs staged."""

    @abstractmethod
    def open(self) -> None:
        """Prepare for the first write."""

    @abstractmethod
    def key(self, entry: Entry) -> str:
        """The start of the names of its partial files. It has no dot."""

    @abstractmethod
    def lock(self, entry: Entry) -> FileLock: ...

    def settle(self, entry: Entry) -> bool:
        """Look again, and put the file in place if that takes no fetch."""
        return self.look(entry) is FileState.PRESENT

    def foreign_progress(self, entry: Entry) -> int | None:
        """The bytes that another program has fetched of it so far, if one is at work."""
        return None

    @abstractmethod
    def publish(self, entry: Entry, path: str, content: ContentId) -> None:
        """Rename the verified and synced file at `path` into place."""

    def locations(self, entry: Entry) -> tuple[str, ...]:
        """Where a published file may be found, now or later."""
        return (f"{self.root}/{entry.path}",)

    @abstractmethod
    def holds(self, entries: Sequence[Entry]) -> bool:
        """Whether these files, which were published or present, are still under `root`."""

    @abstractmethod
    def finish(self, entries: Sequence[Entry]) -> bool:
        """The last step, once every entry is published. False if one is no longer there."""

    def finish_partly(self, entries: Sequence[Entry]) -> None:  # noqa: B027 - only staging hides any
        """Put these published files under `root`, though others have failed."""

    @abstractmethod
    def tidy(self) -> None:
        """Remove empty folders of ours, whatever the outcome. Never raises."""

    def check_room(self, entries: Sequence[Entry]) -> None:
        free = free_bytes(self.state)
        # Only a tight fit is worth counting exactly.
        tight = free is not None and sum(entry.size or 0 for entry in entries) > free
        if tight and (space := self.space(entries)) and space.needed > space.free:
            raise no_room(self.root, space.needed, space.free)

    def space(self, entries: Sequence[Entry]) -> Space | None:
        """The room that these files take beyond what is allocated for them already."""
        # Free space, partial files and whole files are counted in that order, so what another
        # process stores meanwhile is never counted twice.
        if (free := free_bytes(self.state)) is None:
            return None
        held: dict[str, int] = {}
        for name in names_in(self.state):
            if status := status_of(os.path.join(self.state, name)):
                key = name.partition(".")[0]
                held[key] = max(held.get(key, 0), status.st_blocks * 512)
        sizes = {
            self.key(entry): entry.size or 0
            for entry in entries
            if self.look(entry) is not FileState.PRESENT and self.needs_bytes(entry)
        }
        needed = sum(max(0, size - held.get(key, 0)) for key, size in sizes.items())
        return Space(os.stat(nearest_folder(self.state)).st_dev, needed, free)

    def partial_bytes(self, entries: Sequence[Entry]) -> int:
        """How much of these files earlier calls have left to be resumed. It writes nothing."""
        journals = [name for name in names_in(self.state) if name.endswith(JOURNAL)]
        by_key = {self.key(entry): entry for entry in entries} if journals else {}
        most: dict[str, int] = {}
        for name in journals:
            entry, stem = by_key.get(name.partition(".")[0]), name.removesuffix(JOURNAL)
            if entry is not None and (saved := saved_progress(f"{self.state}/{stem}")):
                header, checkpoint = saved
                current = entry.digest or entry.version in (None, checkpoint.version)
                if current and _is_of(header, entry):
                    most[entry.path] = max(most.get(entry.path, 0), checkpoint.total)
        return sum(most.values())

    def remove_leftovers(self, entries: Sequence[Entry]) -> None:
        """Remove the partial files and locks that ended calls left for these whole files."""
        with contextlib.suppress(OSError):
            names = [name for name in names_in(self.state) if name.endswith(_TEMPORARY_SUFFIXES)]
            whole = {self.key(entry): entry for entry in entries} if names else {}
            names = [name for name in names if name.partition(".")[0] in whole]
            for other in leftovers_among(self.state, names):
                if _is_obsolete(other, whole[os.path.basename(other.stem).partition(".")[0]]):
                    other.remove()
            for name in names:
                if name.endswith(TEMPORARY):
                    remove(f"{self.state}/{name}")
                    remove_tree(f"{self.state}/{name}")
            drop_free_locks(self.state, names)

    def _matches_digest(self, path: str, status: os.stat_result, digest: Digest) -> bool:
        """A wrong file is hashed only once, though it is looked at again under its lock."""
        seen = (status.st_dev, status.st_ino, status.st_ctime_ns, digest)
        if seen not in self._mismatches and matches(path, digest):
            return True
        self._mismatches.add(seen)
        return False


def _is_obsolete(other: Leftover, whole: Entry) -> bool:
    """The start of another version of the file is not, since it may yet be resumed."""
    if other.in_use or other.header is None or not other.checkpoint.ranges:
        return not other.in_use
    return _is_of(other.header, whole)


def _is_of(header: Header, entry: Entry) -> bool:
    return header.identity in (identity_of(entry.digest, url) for url in entry.urls)


def could_be(status: os.stat_result, entry: Entry) -> bool:
    return stat.S_ISREG(status.st_mode) and entry.size in (None, status.st_size)
