"""A claim on one file of a disk: take its lock, and open a sink in memory or in a partial file."""

import asyncio
from collections.abc import Awaitable, Collection
from time import monotonic
from types import TracebackType
from typing import Self

from aioresilient._engine.sinks.base import Sink
from aioresilient._engine.sinks.memory import MemorySink
from aioresilient._engine.sinks.partial_file import PartialFileSink
from aioresilient._model.entry import SMALL, Entry
from aioresilient._model.failures import ClaimConflictError, RestartError
from aioresilient._model.paths import printable
from aioresilient._model.settings import Timeouts
from aioresilient._progress.counters import Counters
from aioresilient._progress.log import logger
from aioresilient._store import leftovers
from aioresilient._store.claim import (
    Claim,
    LockHolder,
    attempt_all,
    publish_all,
)
from aioresilient._store.layout import ContentId, Layout
from aioresilient._store.partial import PartialFile
from aioresilient._store.retrier import destination_error
from aioresilient._tasks.batch import Batcher
from aioresilient._tasks.pools import disk_threads

_FIRST_POLL = 0.02
_LONGEST_POLL = 0.25


class DiskClaims:
    """Makes one call's claims. Its small files are locked in batches, and published in batches.

    Calls share no batch, so that a hung mount holds up no other's files.
    """

    def __init__(self, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self.lock = Batcher(disk_threads, attempt_all)
        self.publish = Batcher(disk_threads, publish_all)

    def make(self, layout: Layout, entry: Entry, counters: Counters, *, fresh: bool) -> "DiskClaim":
        return DiskClaim(Claim(layout, entry, fresh=fresh), self, counters)


class DiskClaim:
    """Within its `async with`, any `OSError` is the disk's, and is raised as such."""

    def __init__(self, claim: Claim, claims: DiskClaims, counters: Counters) -> None:
        self._claim = claim
        self._claims = claims
        self._counters = counters
        self._timeouts = claims.timeouts

    async def __aenter__(self) -> Self:
        try:
            if holder := await self._try_lock():
                await self._wait_for(holder)
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        claim, counters = self._claim, self._counters
        if not claim.released:
            await disk_threads.finish(claim.release)
        if isinstance(error, OSError | ClaimConflictError) and not isinstance(error, RestartError):
            size = counters.size or claim.entry.size or 0
            needed = size if size <= SMALL else max(0, size - counters.done)
            raise destination_error(error, claim.layout.root, needed) from error

    @property
    def present(self) -> bool:
        return self._claim.present

    @property
    def known(self) -> ContentId | None:
        return self._claim.known

    @property
    def unfinished(self) -> Collection[str]:
        return {other.header.identity for other in self._claim.leftovers if other.header}

    @property
    def paths(self) -> tuple[str, ...]:
        return self._claim.layout.locations(self._claim.entry)

    async def resume(self, identity: str) -> Sink | None:
        claim = self._claim
        if not claim.leftovers:
            return None
        partial = await disk_threads.run(claim.resume, identity, undo=_keep)
        if partial is None:
            return None
        version = partial.checkpoint.version if claim.entry.digest is None else None
        return PartialFileSink(claim, partial, ContentId(identity, version), self._timeouts)

    async def create(self, content: ContentId, size: int | None) -> Sink:
        claim = self._claim
        if size is not None and size <= SMALL:
            return MemorySink(content, size, claim.entry.digest, publish=self._publish_small)
        partial = await disk_threads.run(claim.begin, content, size, undo=PartialFile.discard)
        return PartialFileSink(claim, partial, content, self._timeouts)

    async def _publish_small(self, data: bytearray, content: ContentId) -> None:
        await self._claims.publish.run((self._claim, data, content))

    async def _wait_for(self, holder: LockHolder | None) -> None:
        """Wait for as long as another process is getting somewhere with the file."""
        claim, counters, path = self._claim, self._counters, printable(self._claim.entry.path)
        most = 1 << 63 if claim.entry.size is None else claim.entry.size
        last: LockHolder | None = None
        stalled, changed_at, interval = None, monotonic(), _FIRST_POLL
        while holder is not None:
            if holder != last:
                last, changed_at = holder, monotonic()
            counters.done = max(counters.done, min(holder.bytes_done or 0, most))
            counters.wait(f"waiting for {holder.who}, which is fetching {path}", 0.5)
            if monotonic() - changed_at >= self._stall_timeout(holder):
                stalled = await disk_threads.run(claim.holder) if claim.small else holder.who
                claim.stop_waiting()
                last = None
            else:
                await asyncio.sleep(interval)
                interval = min(1.5 * interval, _LONGEST_POLL)
            holder = await self._try_lock()
        if stalled and not claim.present:
            logger.warning("Taking over %s, on which %s has stalled", path, stalled)
        counters.wait("", 0)

    def _try_lock(self) -> Awaitable[LockHolder | None]:
        claim = self._claim
        if claim.small or claim.entry.size is None:
            return self._claims.lock.run(claim)
        # Looking at a large file may mean hashing it, which must not hold up a batch.
        return disk_threads.run(claim.attempt)

    def _stall_timeout(self, holder: LockHolder) -> float:
        """Seconds to wait for a holder that gains no byte."""
        if holder.alive is not None:
            return self._timeouts.idle_lock if holder.alive else 0.0
        return leftovers.QUIET_AFTER if holder.bytes_done is None else self._timeouts.foreign_lock


def _keep(partial: PartialFile | None) -> None:
    if partial is not None:
        partial.release(partial.checkpoint)
