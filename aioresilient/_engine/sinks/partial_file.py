"""A sink that writes into a preallocated file, by `os.pwrite` in a thread.

Two tasks follow the writes: one hashes or syncs them, and one keeps the journal. With a digest, the
journal lists all that is written, since the digest will check it. Without one, it lists only what a
sync has made safe.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

from aioresilient._model.digest import Hasher
from aioresilient._model.ranges import RangeSet
from aioresilient._model.settings import Timeouts
from aioresilient._store.claim import Claim
from aioresilient._store.journal import Checkpoint
from aioresilient._store.layout import ContentId
from aioresilient._store.partial import PartialFile
from aioresilient._tasks.notifier import Notifier
from aioresilient._tasks.pools import disk_threads, hash_threads, journal_threads, write_threads
from aioresilient._tasks.threads import stop_if_cancelled

_HASH_PER_CALL = 128 << 20
"""So that files take turns at the threads."""


class PartialFileSink:
    def __init__(
        self, claim: Claim, partial: PartialFile, content: ContentId, timeouts: Timeouts
    ) -> None:
        saved, digest = partial.checkpoint, claim.entry.digest
        self.written = RangeSet(saved.ranges)
        self.size = saved.size
        self.content = content
        self.path = partial.path
        self.background: Sequence[Callable[[], Awaitable[None]]] = (
            self._follow_writes,
            self._keep_journal,
        )
        self._claim = claim
        self._partial = partial
        self._version = saved.version
        self._timeouts = timeouts
        self._hasher = digest.hasher(saved.size) if digest else None
        self._hashed = 0
        self._prefix = self.written.prefix
        """For the hashing thread, which must not read `written` while that changes."""
        self._synced = saved.ranges
        self._complete = False
        self._published = False
        self._grown = Notifier()
        self._ended = Notifier()
        self._caught_up = asyncio.Event()
        self._thread = write_threads.acquire(self)

    async def write(self, data: memoryview, offset: int) -> None:
        await self._thread.run(self._partial.write, data, offset)
        self.written.add(offset, offset + len(data))
        self._prefix = self.written.prefix
        if self._hasher is not None and self._prefix > self._hashed:
            self._grown.notify()

    async def digest(self) -> str:
        assert self._hasher is not None
        await self._catch_up()
        return self._hasher.hexdigest()

    async def fingerprint(self, spans: RangeSet) -> bytes:
        hasher = hashlib.sha256()
        for start, end in spans:
            await hash_threads.run(self._partial.hash, hasher, start, end)
        return hasher.digest()

    async def commit(self, size: int) -> None:
        await self._catch_up()  # The kernel reports a failed sync once, so wait for one under way.
        await disk_threads.run(self._publish, size)
        write_threads.release(self, maybe_stuck=False)
        self._ended.notify()

    async def abort(self, *, keep: bool) -> None:
        write_threads.release(self, maybe_stuck=True)
        if not self._published:
            await journal_threads.finish(self._keep if keep else self._partial.discard)

    async def _catch_up(self) -> None:
        self._complete = True
        self._grown.notify()
        await self._caught_up.wait()

    async def _follow_writes(self) -> None:
        await (self._sync_writes() if self._hasher is None else self._hash_writes(self._hasher))
        self._caught_up.set()

    async def _hash_writes(self, hasher: Hasher) -> None:
        while self._hashed < self._prefix or not self._complete:
            if self._hashed < self._prefix:
                await hash_threads.run(self._hash_prefix, hasher)
            else:
                await self._grown.wait()

    def _hash_prefix(self, hasher: Hasher) -> None:
        """In a thread. It follows the prefix as that grows, without going back to the loop."""
        last = self._hashed + _HASH_PER_CALL
        while self._hashed < (end := min(self._prefix, last)):
            self._partial.hash(hasher, self._hashed, end)
            self._hashed = end

    async def _sync_writes(self) -> None:
        interval = self._timeouts.checkpoint
        while self._version is not None and not self._complete:
            await self._grown.wait(interval)
            spans, since = tuple(self.written), monotonic()
            if spans != self._synced and not self._complete:
                await disk_threads.run(self._partial.sync)
                self._synced = spans
                interval = min(max(self._timeouts.checkpoint, monotonic() - since), 0.5)

    async def _keep_journal(self) -> None:
        touched = monotonic()
        while not self._published:
            await self._ended.wait(self._timeouts.checkpoint)
            if self._published:
                return
            try:
                if (checkpoint := self._checkpoint()) != self._partial.checkpoint:
                    await journal_threads.run(self._partial.write_checkpoint, checkpoint)
                if monotonic() - touched >= self._timeouts.heartbeat:
                    await journal_threads.run(self._heartbeat)
                    touched = monotonic()
            except FileNotFoundError:
                if not self._complete:  # Or else it may just have been published.
                    raise
            except OSError:
                pass  # A journal that fails costs only a resume, and the next try may work.

    def _checkpoint(self) -> Checkpoint:
        spans = self._synced if self._hasher is None else tuple(self.written)
        return Checkpoint(size=self.size, version=self._version, ranges=spans)

    def _heartbeat(self) -> None:
        """A file that was removed or taken over can never be published, so fetch no more of it."""
        self._partial.touch()
        os.stat(self._partial.path)

    def _publish(self, size: int) -> None:
        try:
            self._partial.truncate_and_sync(size)
        except OSError:
            self._partial.discard()  # Which of its bytes reached the disk is unknown.
            raise
        stop_if_cancelled()  # The caller may have given up on a slow sync, and returned.
        self._claim.publish(self._partial, self.content)
        self._published = True

    def _keep(self) -> None:
        if self._hasher is None and self._version is not None:
            with contextlib.suppress(OSError):
                self._partial.sync()
                self._synced = tuple(self.written)
        self._claim.suspend(self._partial, self._checkpoint())
