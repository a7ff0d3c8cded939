"""The sink of a large file: it puts bytes in order, hashes them, and sends them as parts.

Each part has a task, which takes its MD5 beside the other parts', adds it to the file's hashes in
turn, and sends it. A part from a remote source stays in memory until the bucket has it. A local
file can be read again, so its bytes are dropped as they are sent or, since a part can be 525 MiB,
as they are hashed. The bucket's check of the MD5 shows that both reads gave the same bytes.

A resumed file is read and hashed whole like any other, which is what confirms the stored parts.
"""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, closing
from typing import Protocol

from aioresilient._engine.sinks.base import BoundedSink
from aioresilient._engine.sinks.bucket.store import (
    MOST_PARTS,
    MiB,
    Payload,
    Upload,
    as_destination_failure,
    multipart_etag,
)
from aioresilient._engine.sinks.window import Window
from aioresilient._model.digest import Digest, Hasher
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.ranges import ByteRange, RangeSet
from aioresilient._progress.counters import Counters
from aioresilient._sources.base import Reader
from aioresilient._store.layout import ContentId
from aioresilient._tasks.group import Group, map_bounded
from aioresilient._tasks.notifier import Notifier
from aioresilient._tasks.pools import hash_threads
from aioresilient.errors import ManifestError

HASH_STEP = 5 * MiB
"""Bytes for one call in a thread, and the most of a local file's part that is held."""
_BLOCK = MiB
_REREAD_BUFFER = 256 << 10
_PARTS_AT_ONCE = 128


class Target(Protocol):
    """The object that a sink's file is to become."""

    part_size: int
    counters: Counters
    expected: Digest | None
    local: Reader | None
    """Reads the file again."""
    hash_first: bool
    """Send nothing until the file has been hashed, since the bucket may have it."""

    async def is_stored(self, sha256: str, etag: str) -> bool:
        """`etag` is what S3 would give an object of these bytes."""

    async def start_upload(self, sha256: str | None) -> Upload: ...

    async def publish(self, upload: Upload | None, size: int, sha256: str) -> None: ...


class MultipartSink(BoundedSink):
    def __init__(
        self, target: Target, content: ContentId, size: int | None, window: Window
    ) -> None:
        self.written = RangeSet()
        self.size = size
        self.content = content
        self.window = window
        self.background: Sequence[Callable[[], Awaitable[None]]] = (self._run,)
        self._target = target
        self._blocks: dict[int, bytearray] = {}
        """Those that are not hashed yet, by offset."""
        self._sha256 = hashlib.sha256()
        self._hashers: list[Hasher] = [self._sha256]
        if target.expected is not None and target.expected.algorithm != "sha256":
            self._hashers.append(target.expected.hasher(size))
        self._hashed = 0
        self._md5s: dict[ByteRange, bytes] = {}
        self._complete = False
        self._arrived, self._changed = Notifier(), Notifier()
        self._upload: Upload | None = None
        self._sent = asyncio.Event()

    async def write(self, data: memoryview, offset: int) -> None:
        end = offset + len(data)
        for start in range(offset - offset % _BLOCK, end, _BLOCK):
            low, high = max(start, offset), min(start + _BLOCK, end)
            piece = data[low - offset : high - offset]
            if len(piece) == _BLOCK:
                self._blocks[start] = bytearray(piece)
                continue
            if start not in self._blocks:
                self._blocks[start] = bytearray(_BLOCK)
            memoryview(self._blocks[start])[low - start : high - start] = piece
        before = self.written.prefix
        self.written.add(offset, end)
        if self.written.prefix > before:
            self._arrived.notify()

    async def digest(self) -> str:
        self._note_complete()
        await self._until(lambda: self._hashed == self.written.prefix)
        return self._hashers[-1].hexdigest()

    async def fingerprint(self, spans: RangeSet) -> bytes:
        """Of the whole parts in `spans`. The bytes themselves are gone."""
        parts = sorted(self._md5s.items())
        inside = (md5 for (a, b), md5 in parts if any(s <= a and b <= e for s, e in spans))
        return hashlib.sha256(b"".join(inside)).digest()

    async def commit(self, size: int) -> None:
        self._note_complete()
        await self._sent.wait()
        with as_destination_failure():
            await self._target.publish(self._upload, size, self._sha256.hexdigest())
        self.window.close()

    async def abort(self, *, keep: bool) -> None:
        self._blocks.clear()
        self.window.close()
        if self._upload is not None:
            await self._upload.abort(keep=keep)

    async def _run(self) -> None:
        target = self._target
        await self._arrival_of(1)  # A source that gives nothing leaves the bucket as it was.
        with as_destination_failure():
            async with Group(limit=1) as beside:
                if not target.hash_first:
                    await beside.start(self._run_upload, None)
                await self._for_each_part()
                if target.hash_first and not await self._is_stored():
                    await beside.start(self._run_upload, self._sha256.hexdigest())
                    await map_bounded(self._send_local, sorted(self._md5s), limit=_PARTS_AT_ONCE)
                self._sent.set()

    async def _run_upload(self, sha256: str | None) -> None:
        self._upload = await self._target.start_upload(sha256)
        self._changed.notify()
        await self._upload.run()

    async def _for_each_part(self) -> None:
        size = self._target.part_size
        async with Group(limit=_PARTS_AT_ONCE) as parts:
            for start in range(0, MOST_PARTS * size + 1, size):
                if await self._arrival_of(start + 1) <= start and start:
                    return
                if start == MOST_PARTS * size:
                    raise ManifestError(
                        f"a source that tells no size can have {start >> 30} GiB at most; "
                        "give its size in a manifest"
                    )
                await parts.start(self._process_part, start)

    async def _process_part(self, start: int) -> None:
        target, md5 = self._target, hashlib.md5(usedforsecurity=False)
        keep = not target.hash_first and (target.local is None or target.part_size <= HASH_STEP)
        kept: list[bytearray] = []
        at, limit = start, start + target.part_size
        while at < (end := await self._arrival_of(min(at + HASH_STEP, limit))):
            blocks = await self._hash(at, end, md5)
            if keep:
                kept += blocks
            else:
                self.window.free(end - at)
            del blocks
            at = end
        self._md5s[start, at] = md5.digest()
        if keep and target.local is not None:
            await self._send_local((start, at), kept)
        elif keep:
            await self._send(start, Payload.of(kept, target.counters, md5.digest()))
            self.window.free(at - start)
        elif not target.hash_first:
            await self._send_local((start, at))

    async def _hash(self, start: int, end: int, md5: Hasher) -> list[bytearray]:
        blocks = [self._blocks.pop(offset) for offset in range(start, end, _BLOCK)]
        del blocks[-1][end % _BLOCK or _BLOCK :]
        await hash_threads.run(_update, [md5], blocks)
        await self._until(lambda: self._hashed == start)
        await hash_threads.run(_update, self._hashers, blocks)
        self._hashed = end
        self._changed.notify()
        if self._target.hash_first:
            self._target.counters.wait("hashing, to see whether the bucket has the file", 1.0)
        return blocks

    async def _is_stored(self) -> bool:
        etag = multipart_etag([md5 for _, md5 in sorted(self._md5s.items())])
        return await self._target.is_stored(self._sha256.hexdigest(), etag)

    async def _send_local(self, span: ByteRange, held: list[bytearray] | None = None) -> None:
        """`held` is the end of the part, as far as that is still in memory."""
        target, (start, end), blocks = self._target, span, held or []

        async def chunks() -> AsyncGenerator[memoryview, None]:
            assert target.local is not None
            if (dropped := end - sum(map(len, blocks))) > start:
                async with aclosing(_reread(target.local, (start, dropped))) as pieces:
                    async for piece in pieces:
                        yield piece
            while blocks:
                self.window.free(len(blocks[0]))
                yield memoryview(blocks.pop(0))

        await self._send(start, Payload(end - start, self._md5s[span], chunks, target.counters))
        self.window.free(sum(map(len, blocks)))

    async def _send(self, start: int, payload: Payload) -> None:
        await self._until(lambda: self._upload is not None)
        assert self._upload is not None
        await self._upload.send(start // self._target.part_size + 1, payload)

    async def _arrival_of(self, end: int) -> int:
        """Wait for all bytes before `end`. Returns `end`, or the file's size if that is less."""
        wanted = end if self.size is None else min(end, self.size)
        while not self._complete and self.written.prefix < wanted:
            await self._arrived.wait()
        return min(wanted, self.written.prefix)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _note_complete(self) -> None:
        self._complete = True
        self._arrived.notify()


def _update(hashers: Sequence[Hasher], blocks: Sequence[bytearray]) -> None:
    for block in blocks:
        for hasher in hashers:
            hasher.update(block)


async def _reread(reader: Reader, span: ByteRange) -> AsyncGenerator[memoryview, None]:
    buffer, left = memoryview(bytearray(_REREAD_BUFFER)), span[1] - span[0]
    try:
        with closing(await reader.open(span)) as reply:
            while count := await reply.readinto(buffer):
                left -= count
                yield buffer[:count]
        if left:
            raise SourceChangedError(f"{reader.name} changed while it was being read")
    except SourceChangedError as error:  # The HTTP client would take it for the network's.
        raise error.final from None
