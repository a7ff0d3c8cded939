"""A destination that keeps each file's digest, and none of its bytes."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from aioresilient._engine.sinks.base import LocalCopy, Sink
from aioresilient._model.digest import HEX_DIGITS, Digest, Hasher
from aioresilient._model.entry import Entry
from aioresilient._model.ranges import RangeSet
from aioresilient._progress.counters import Counters
from aioresilient._store.layout import ContentId
from aioresilient._tasks.pools import hash_threads


class HashingDestination:
    def __init__(self, name: str, algorithms: Mapping[Entry, str]) -> None:
        """A hash takes its bytes in order, so each file is one stream, from its first URL."""
        self.name = name
        self.entries = tuple(replace(e, urls=e.urls[:1], split=False) for e in algorithms)
        self.results: dict[str, tuple[int, Digest]] = {}
        """The size and digest of each file that was read, by its path."""
        self._algorithms = {entry.path: algorithm for entry, algorithm in algorithms.items()}

    async def scan(self, on_present: Callable[[Entry, int], None]) -> Sequence[Entry]:
        return self.entries

    async def needing_download(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        return entries

    async def prepare(self, entries: Sequence[Entry]) -> None:
        """There is nothing to make room for."""

    def local_copies(self, entry: Entry) -> Sequence[LocalCopy]:
        return ()

    @contextlib.asynccontextmanager
    async def claim(self, entry: Entry, counters: Counters) -> AsyncIterator["_HashingClaim"]:
        yield _HashingClaim(entry, self._algorithms[entry.path], self.results)

    async def note_finished(self, entry: Entry, copy: LocalCopy) -> int:
        return self.results[entry.path][0]

    async def finish(self, entries: Sequence[Entry]) -> Path:
        return Path()

    async def aclose(self) -> None:
        """It holds nothing open."""


class _HashingClaim:
    present = False
    known: ContentId | None = None
    unfinished: Collection[str] = ()
    paths: tuple[str, ...] = ()

    def __init__(
        self, entry: Entry, algorithm: str, results: dict[str, tuple[int, Digest]]
    ) -> None:
        self._entry = entry
        self._blank = Digest(algorithm, "0" * HEX_DIGITS[algorithm])
        self._results = results

    async def resume(self, identity: str) -> Sink | None:
        return None

    async def create(self, content: ContentId, size: int | None) -> Sink:
        return _HashingSink(content, size, self._blank, self._entry.digest, self._record)

    def _record(self, size: int, digest: Digest) -> None:
        self._results[self._entry.path] = size, digest


class _HashingSink:
    background: Sequence[Callable[[], Awaitable[None]]] = ()

    def __init__(
        self,
        content: ContentId,
        size: int | None,
        wanted: Digest,
        expected: Digest | None,
        record: Callable[[int, Digest], None],
    ) -> None:
        """It hashes by the algorithm of `wanted`, and by that of `expected` to verify the file."""
        self.written = RangeSet()
        self.size = size
        self.content = content
        self._wanted = wanted
        self._record = record
        self._hashers: list[Hasher] = [d.hasher(size) for d in (wanted, expected) if d is not None]
        self._hashed = 0

    async def write(self, data: memoryview, offset: int) -> None:
        await hash_threads.run(self._update, data, offset)
        self.written.add(offset, offset + len(data))

    def _update(self, data: memoryview, offset: int) -> None:
        assert offset <= self._hashed
        new = data[self._hashed - offset :]  # A write that was cancelled is repeated.
        for hasher in self._hashers:
            hasher.update(new)
        self._hashed += len(new)

    async def digest(self) -> str:
        return self._hashers[-1].hexdigest()

    async def fingerprint(self, spans: RangeSet) -> bytes:
        """With one URL, there is no mirror to tell from another."""
        return b""

    async def commit(self, size: int) -> None:
        self._record(size, replace(self._wanted, hex=self._hashers[0].hexdigest()))

    async def abort(self, *, keep: bool) -> None:
        """A hash's state cannot be saved."""
