"""A folder, a single file or the Hugging Face cache as a destination. `_store` does the work."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

from aioresilient._engine.sinks.base import LocalCopy
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.events import Event, FilesPublished
from aioresilient._model.failures import FilesVanishedError
from aioresilient._progress.counters import Counters
from aioresilient._store.placement import Placement
from aioresilient._store.retrier import DiskRetrier
from aioresilient._store.scan import scan
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import DiskError

if TYPE_CHECKING:
    from aioresilient._engine.sinks.disk_claim import DiskClaim, DiskClaims

T = TypeVar("T")
Args = TypeVarTuple("Args")


class DiskDestination:
    def __init__(
        self,
        placement: Placement,
        disk: DiskRetrier,
        claims: Callable[[], "DiskClaims"],
        emit: Callable[[Event], None],
        *,
        fresh: bool,
    ) -> None:
        """`fresh` drops the partial files of earlier calls."""
        self.name = placement.name
        self.entries = placement.entries
        self._placement = placement
        self._layout = placement.layout
        self._disk = disk
        self._claims = claims
        self._emit = emit
        self._fresh = fresh
        self._claimed: set[str] = set()
        """A later claim on one of these finds only our own partial file, which `fresh` keeps."""
        self._copies: dict[Digest, LocalCopy] = {}
        self._finished: Sequence[Entry] = ()

    async def start_afresh(self) -> None:
        """Drop the whole files that earlier calls staged."""
        await self._on_disk(self._layout.start_afresh)

    async def scan(self, on_present: Callable[[Entry, int], None]) -> Sequence[Entry]:
        def note(entry: Entry, size: int) -> None:
            on_present(entry, size)
            self._announce(entry)

        found = await scan(self._disk, self._placement, note)
        needed = found.missing + found.wrong
        for entry in found.present if needed else ():
            if entry.digest is not None:
                self._copies[entry.digest] = LocalCopy(self._layout.locations(entry))
        return needed

    async def needing_download(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        return await self._on_disk(self._placement.lacking, entries)

    async def prepare(self, entries: Sequence[Entry]) -> None:
        await self._on_disk(self._layout.check_room, entries)
        await self._on_disk(self._layout.open)

    def local_copies(self, entry: Entry) -> Sequence[LocalCopy]:
        copies = [self._copies[entry.digest]] if entry.digest in self._copies else []
        if blob := self._placement.cached_blob(entry):
            copies.append(LocalCopy((blob,)))
        return copies

    def claim(self, entry: Entry, counters: Counters) -> "DiskClaim":
        fresh = self._fresh and entry.path not in self._claimed
        if fresh:
            self._claimed.add(entry.path)
        return self._claims().make(self._layout, entry, counters, fresh=fresh)

    async def note_finished(self, entry: Entry, copy: LocalCopy) -> int:
        if entry.digest is not None:
            self._copies[entry.digest] = copy
        self._announce(entry)
        if copy.size is not None:
            return copy.size
        return await self._on_disk(self._placement.size_of, entry)

    async def finish(self, entries: Sequence[Entry]) -> Path:
        root = self._layout.root
        if not await self._on_disk(self._layout.finish, entries):
            raise _vanished(root)
        self._finished = entries
        if self._layout.staged:
            self._emit(FilesPublished(tuple(f"{root}/{entry.path}" for entry in entries)))
        return Path(self._placement.result)

    async def finish_partly(self, entries: Sequence[Entry]) -> None:
        """In place of `finish`, where only these files could be had."""
        await self._on_disk(self._layout.finish_partly, entries)
        if self._layout.staged:
            self._emit(FilesPublished(tuple(f"{self._layout.root}/{e.path}" for e in entries)))

    async def confirm(self) -> None:
        """Some time after `finish`: check that the files are still there."""
        if not await self._on_disk(self._layout.holds, self._finished):
            raise _vanished(self._layout.root)

    async def aclose(self) -> None:
        await disk_threads.finish(self._layout.tidy)

    def _announce(self, entry: Entry) -> None:
        if not self._layout.staged:
            self._emit(FilesPublished(self._layout.locations(entry)))

    async def _on_disk(self, function: Callable[[*Args], T], *args: *Args) -> T:
        return await self._disk.run(self._layout.root, function, *args)


def _vanished(root: str) -> FilesVanishedError:
    final = DiskError(f"files keep vanishing from {root}; find what removes or changes them")
    return FilesVanishedError(f"files have vanished from {root}", final)
