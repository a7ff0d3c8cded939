"""`max_bytes`: a bound on the total size of one call's files.

Listed sizes are checked at once. A file that was listed without one is counted by a wrapper around
its sink: when a reply tells its size, or else as it grows. It also counts if it needs no download,
or a call that moves to a worker process would forget the files that it has finished.
"""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from aioresilient._engine.sinks.base import Destination, FileClaim, LocalCopy, Sink
from aioresilient._model.entry import Entry
from aioresilient._progress.counters import Counters
from aioresilient._store.layout import ContentId
from aioresilient.errors import ManifestError


class SizeLimit:
    def __init__(self, max_bytes: int | None, listed: int) -> None:
        self.is_set = max_bytes is not None
        self._max_bytes = math.inf if max_bytes is None else max_bytes
        self._total = listed
        self._unlisted: dict[object, int] = {}
        self.exceeded = False
        self.check()

    def check(self, more: int = 0) -> None:
        if (total := self._total + more) > self._max_bytes:
            self.exceeded = True
            raise ManifestError(
                f"the files hold at least {total:,} bytes, and the limit is {self._max_bytes:,}; "
                "choose fewer files, or raise the limit"
            )

    def reserve(self, file: object, size: int) -> None:
        """`file` has at least this size. Bytes that come twice count once."""
        if (growth := size - self._unlisted.get(file, 0)) > 0:
            self.check(growth)
            self._total += growth
            self._unlisted[file] = size

    def apply_to(self, destination: Destination) -> Destination:
        if not self.is_set:
            return destination
        return cast(Destination, _LimitedDestination(destination, self, None))


class _Wrapper:
    """Passes on whatever it does not define."""

    def __init__(self, inner: Any, limit: SizeLimit, file: object) -> None:
        self._inner, self._limit, self._file = inner, limit, file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _LimitedDestination(_Wrapper):
    _inner: Destination

    async def scan(self, on_present: Callable[[Entry, int], None]) -> Sequence[Entry]:
        def count(entry: Entry, size: int) -> None:
            self._count(entry, size)
            on_present(entry, size)

        return await self._inner.scan(count)

    async def note_finished(self, entry: Entry, copy: LocalCopy) -> int:
        size = await self._inner.note_finished(entry, copy)
        self._count(entry, size)
        return size

    def _count(self, entry: Entry, size: int) -> None:
        if entry.size is None:
            self._limit.reserve((self, entry.path), size)

    @asynccontextmanager
    async def claim(self, entry: Entry, counters: Counters) -> AsyncIterator[object]:
        async with self._inner.claim(entry, counters) as claim:
            listed = entry.size is not None
            yield claim if listed else _LimitedClaim(claim, self._limit, (self, entry.path))


class _LimitedClaim(_Wrapper):
    _inner: FileClaim

    async def resume(self, identity: str) -> "_LimitedSink | None":
        sink = await self._inner.resume(identity)
        return None if sink is None else _LimitedSink(sink, self._limit, self._file)

    async def create(self, content: ContentId, size: int | None) -> "_LimitedSink":
        self._limit.reserve(self._file, size or 0)
        return _LimitedSink(await self._inner.create(content, size), self._limit, self._file)


class _LimitedSink(_Wrapper):
    _inner: Sink

    async def write(self, data: memoryview, offset: int) -> None:
        self._limit.reserve(self._file, max(self._inner.size or 0, offset + len(data)))
        await self._inner.write(data, offset)

    async def abort(self, *, keep: bool) -> None:
        """A refused call leaves nothing of a file that has no known end."""
        endless = self._limit.exceeded and self._inner.size is None
        await self._inner.abort(keep=keep and not endless)
