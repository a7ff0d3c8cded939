"""Where a fetch puts its bytes: in memory for a small file, and else in a partial file."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Callable
from time import monotonic

from aioresilient._engine.kit import Kit, disk_threads, hash_threads, journals, writers
from aioresilient._model.digest import Digest, Hasher
from aioresilient._model.ranges import RangeSet
from aioresilient._store.claim import Claim
from aioresilient._store.journal import Checkpoint
from aioresilient._store.layout import ContentId
from aioresilient._store.partial import PartialFile
from aioresilient._tasks.crew import Bell, stop
from aioresilient._tasks.threads import stop_if_cancelled

_CHECKPOINT_EVERY = 0.1
_TOUCH_EVERY = 1.0
_HASH_PER_TRIP = 128 << 20
"""So that files take turns at the threads."""


class MemorySink:
    """Takes bytes in order, from one stream at a time."""

    def __init__(self, kit: Kit, claim: Claim | None = None, *, start: int = 0) -> None:
        self.data = bytearray()
        self._start = start
        self._kit = kit
        self._claim = claim

    async def write(self, data: memoryview, offset: int) -> None:
        assert offset == self._start + len(self.data)
        self.data += data

    async def digest(self, expected: Digest, size: int) -> str:
        return expected.of(self.data)

    async def fingerprint(self, spans: RangeSet) -> bytes:
        return hashlib.sha256(b"".join(self.data[start:end] for start, end in spans)).digest()

    async def publish(self, content: ContentId, size: int) -> None:
        assert self._claim is not None
        await self._kit.small_files.run((self._claim, self.data, content))

    async def close(self, *, keep: bool) -> None:
        """A small file is quicker to fetch again than to save."""


class DiskSink:
    """Keeps the journal and the hash up with the writes.

    With a digest, the journal claims all that is written, since the digest will check it. Without
    one, it claims only what a sync has made safe.
    """

    def __init__(
        self, claim: Claim, partial: PartialFile, fail: Callable[[Exception], None]
    ) -> None:
        saved, digest = partial.checkpoint, claim.entry.digest
        self.written = RangeSet(saved.ranges)
        self._claim = claim
        self._partial = partial
        self._saved = saved
        self._fail = fail
        self._hasher = digest.hasher(saved.size) if digest else None
        self._hashed = 0
        self._prefix = self.written.prefix
        self._safe = saved.ranges
        self._published = False
        self._complete = False
        self._grown = Bell()
        self._writer = writers.lend(self)
        self._follower = asyncio.create_task(self._follow())
        self._keeper = asyncio.create_task(self._keep_journal())

    async def write(self, data: memoryview, offset: int) -> None:
        await self._writer.run(self._partial.write, data, offset)
        self.written.add(offset, offset + len(data))
        self._prefix = self.written.prefix
        if self._hasher is not None and self._prefix > self._hashed:
            self._grown.ring()

    async def _follow(self) -> OSError | None:
        try:
            await (self._sync_behind() if self._hasher is None else self._hash_behind(self._hasher))
        except OSError as error:
            self._fail(error)
            return error
        return None

    async def _hash_behind(self, hasher: Hasher) -> None:
        while self._hashed < self._prefix or not self._complete:
            if self._hashed < self._prefix:
                await hash_threads.run(self._hash_prefix, hasher)
            else:
                await self._grown.wait()

    def _hash_prefix(self, hasher: Hasher) -> None:
        """In a thread. It follows the prefix as that grows, without going back to the loop."""
        last = self._hashed + _HASH_PER_TRIP
        while self._hashed < (end := min(self._prefix, last)):
            self._partial.hash(hasher, self._hashed, end)
            self._hashed = end

    async def _sync_behind(self) -> None:
        rest = _CHECKPOINT_EVERY
        while self._saved.version is not None and not self._complete:
            await self._grown.wait(rest)
            spans, since = tuple(self.written), monotonic()
            if spans != self._safe and not self._complete:
                await disk_threads.run(self._partial.sync)
                self._safe = spans
                rest = min(max(_CHECKPOINT_EVERY, monotonic() - since), 0.5)

    def _checkpoint(self) -> Checkpoint:
        spans = self._safe if self._hasher is None else tuple(self.written)
        return Checkpoint(size=self._saved.size, version=self._saved.version, ranges=spans)

    async def _keep_journal(self) -> None:
        touched = monotonic()
        while True:
            await asyncio.sleep(_CHECKPOINT_EVERY)
            try:
                if (checkpoint := self._checkpoint()) != self._partial.checkpoint:
                    await journals.run(self._partial.note, checkpoint)
                if monotonic() - touched >= _TOUCH_EVERY:
                    await journals.run(self._keep_alive)
                    touched = monotonic()
            except FileNotFoundError as error:
                if not self._complete:  # Or else it may just have been published.
                    self._fail(error)
            except OSError:
                pass  # A journal that fails costs only a resume, and the next try may work.

    def _keep_alive(self) -> None:
        """A file that was removed or taken over can never be published, so fetch no more of it."""
        self._partial.touch()
        os.stat(self._partial.path)

    async def digest(self, expected: Digest, size: int) -> str:
        assert self._hasher is not None
        await self._catch_up()
        return self._hasher.hexdigest()

    async def _catch_up(self) -> None:
        self._complete = True
        self._grown.ring()
        if error := await self._follower:
            raise error

    async def fingerprint(self, spans: RangeSet) -> bytes:
        hasher = hashlib.sha256()
        for start, end in spans:
            await hash_threads.run(self._partial.hash, hasher, start, end)
        return hasher.digest()

    async def publish(self, content: ContentId, size: int) -> None:
        # A failed sync is reported once, so one that is under way must be heard out.
        await self._catch_up()
        await disk_threads.run(self._publish, content, size)

    def _publish(self, content: ContentId, size: int) -> None:
        try:
            self._partial.seal(size)
        except OSError:
            self._partial.discard()  # Which of its bytes reached the disk is unknown.
            raise
        stop_if_cancelled()  # The caller may have given up on a slow sync, and returned.
        self._claim.publish(self._partial, content)
        self._published = True

    async def close(self, *, keep: bool) -> None:
        writers.take_back(self, maybe_stuck=not self._published)
        try:
            await stop([self._follower, self._keeper])
        finally:
            if not self._published:
                await journals.finish(self._release if keep else self._partial.discard)

    def _release(self) -> None:
        if self._hasher is None and self._saved.version is not None:
            with contextlib.suppress(OSError):
                self._partial.sync()
                self._safe = tuple(self.written)
        self._claim.set_aside(self._partial, self._checkpoint())


Sink = MemorySink | DiskSink
