"""A prefix in a bucket, as the destination of one source's files."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from aioresilient._engine.sinks.base import ForwardingDestination, LocalCopy
from aioresilient._engine.sinks.bucket.claim import (
    BucketClaim,
    is_large,
    is_rereadable,
    least_memory,
    source_of,
)
from aioresilient._engine.sinks.bucket.prefix import Prefix
from aioresilient._engine.sinks.bucket.store import MiB, ObjectStore, as_destination_failure
from aioresilient._engine.sinks.window import MemoryBudget
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.uploaded import Scope, StoredFile
from aioresilient._model.urls import file_name
from aioresilient._progress.counters import Counters
from aioresilient._sources.table import SourceTable

_LOCAL_MEMORY = 96 * MiB
_REMOTE_MEMORY = 256 * MiB
_FEWEST_PARTS_IN_MEMORY = 4


class BucketDestination(ForwardingDestination):
    def __init__(
        self,
        store: ObjectStore,
        scope: Scope,
        name: str,
        entries: tuple[Entry, ...],
        sources: SourceTable,
        *,
        cached: Mapping[str, str],
        is_chosen: Callable[[str], bool],
        fresh: bool,
        delete: bool,
    ) -> None:
        """`cached` says where this machine has some of the files, by their paths."""
        self.name = name
        self.entries = entries
        self._prefix = Prefix(store, scope, entries)
        self._sources, self._cached, self._is_chosen = sources, cached, is_chosen
        self._fresh, self._delete = fresh, delete
        self._stored: dict[str, StoredFile] = {}
        self._large_files = asyncio.Semaphore(store.large_files_at_once)
        memory = _LOCAL_MEMORY if all(map(is_rereadable, entries)) else _REMOTE_MEMORY
        neediest = max(map(least_memory, entries), default=0)
        self._memory = MemoryBudget(max(memory, _FEWEST_PARTS_IN_MEMORY * neediest))

    @property
    def manifest(self) -> Manifest:
        """The files that are in the bucket."""
        store, scope = self._prefix.store, self._prefix.scope
        url = f"{store.url}/{scope.root}"
        files = [
            Entry(path=path, urls=(url + path,), size=it.size, digest=Digest("sha256", it.sha256))
            for path, it in sorted(self._stored.items())
        ]
        source = url + (scope.file or "")
        return Manifest(files, name=file_name(source), source=source)

    async def scan(self, on_present: Callable[[Entry, int], None]) -> Sequence[Entry]:
        """A local file counts as missing until it has been hashed: its time is no proof."""
        await self._prefix.load()
        if self._fresh:
            await self._prefix.discard_uploads()
        for entry in self.entries:
            stored, source = self._prefix.intact(entry.path), source_of(entry)
            if stored is None or not source:
                continue
            if source == stored.source or entry.digest == Digest("sha256", stored.sha256):
                self._stored[entry.path] = stored
                on_present(entry, stored.size)
        return [entry for entry in self.entries if entry.path not in self._stored]

    async def needing_download(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        return [entry for entry in entries if entry.size != 0 and entry.path not in self._cached]

    async def prepare(self, entries: Sequence[Entry]) -> None:
        """The marker waits for the first change, which may never come."""

    def local_copies(self, entry: Entry) -> Sequence[LocalCopy]:
        return [LocalCopy((self._cached[entry.path],))] if entry.path in self._cached else []

    @contextlib.asynccontextmanager
    async def claim(self, entry: Entry, counters: Counters) -> AsyncIterator[BucketClaim]:
        url, local = entry.urls[0], None
        if is_rereadable(entry):  # Without its digest, the reader holds it to the listed version.
            local = self._sources.of(url).reader(url, replace(entry, digest=None))
        claim = BucketClaim(self._prefix, entry, counters, self._memory, local)
        turn = self._large_files if is_large(entry) else contextlib.nullcontext()
        async with turn, self._memory.reserve(least_memory(entry)):
            with as_destination_failure():
                await claim.look()
            yield claim
        if claim.result is not None:
            self._stored[entry.path] = claim.result

    async def note_finished(self, entry: Entry, copy: LocalCopy) -> int:
        return self._stored[entry.path].size

    async def finish(self, entries: Sequence[Entry]) -> Path:
        await self._prefix.finish(self._stored, self._is_chosen, delete=self._delete)
        return Path(self._prefix.scope.root)

    async def aclose(self) -> None:
        """Each sink has let go of its own upload."""
