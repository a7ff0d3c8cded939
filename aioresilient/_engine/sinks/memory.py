"""A sink that gathers bytes in memory: for a small file, or for one range of a file."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence

from aioresilient._model.digest import Digest
from aioresilient._model.ranges import RangeSet
from aioresilient._store.layout import ContentId


class MemorySink:
    background: Sequence[Callable[[], Awaitable[None]]] = ()

    def __init__(
        self,
        content: ContentId,
        size: int | None,
        expected: Digest | None = None,
        *,
        start: int = 0,
        publish: Callable[[bytearray, ContentId], Awaitable[None]] | None = None,
    ) -> None:
        self.data = bytearray(size or 0)
        """The file's bytes from `start` on. Growing it piece by piece would fragment the heap."""
        self.written = RangeSet()
        self.size = size
        self.content = content
        self._expected = expected
        self._start = start
        self._publish = publish

    async def write(self, data: memoryview, offset: int) -> None:
        at = offset - self._start
        if at > len(self.data):
            self.data += bytes(at - len(self.data))
        self.data[at : at + len(data)] = data
        self.written.add(offset, offset + len(data))

    async def digest(self) -> str:
        assert self._expected is not None
        return self._expected.of(self.data)

    async def fingerprint(self, spans: RangeSet) -> bytes:
        parts = (self.data[start - self._start : end - self._start] for start, end in spans)
        return hashlib.sha256(b"".join(parts)).digest()

    async def commit(self, size: int) -> None:
        if self._publish is not None:
            await self._publish(self.data, self.content)

    async def abort(self, *, keep: bool) -> None:
        """A small file is quicker to fetch again than to save."""
