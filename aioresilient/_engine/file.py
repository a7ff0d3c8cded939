"""One file, from claiming it to publishing it, through the hiccups of its destination."""

import asyncio
import os
from collections.abc import Sequence
from time import monotonic
from typing import cast

from aioresilient._engine.context import Context
from aioresilient._engine.failover import Arrived, Rounds
from aioresilient._engine.kit import disk_threads, logger
from aioresilient._model.entry import Entry
from aioresilient._model.paths import printable
from aioresilient._progress.tracker import Counters
from aioresilient._requests.retrying import describe
from aioresilient._retry import ProgressProbe, RetryEvent, call_while_progressing
from aioresilient._store.claim import SMALL, Claim, ClaimConflictError, LockHolder
from aioresilient._store.layout import Layout
from aioresilient._store.leftovers import QUIET_AFTER
from aioresilient._store.volume import disk_error

_VANISHINGS = 4
_FOREIGN_QUIET_AFTER = 30.0
"""huggingface_hub keeps no journal, and its partial file grows only every 10 MiB."""
_IDLE_AFTER = 900.0
"""For a rival that is alive but gains no byte. It is longer than any wait that a server may ask."""


class StorageEffort(ProgressProbe):
    """The combinator's `Headway` for the destination."""

    def __init__(self, context: Context, tally: Counters) -> None:
        self._tally = tally
        self._vanished = 0
        self._began = monotonic()
        self._first_failure: float | None = None
        self.policy = context.kit.storage_policy

    @property
    def time_cap(self) -> float | None:
        return 0.0 if self._vanished > _VANISHINGS else None

    @property
    def queued(self) -> float:
        """The first attempt may have hashed, or waited for a lock, for any length of time."""
        return (self._first_failure or monotonic()) - self._began

    @property
    def own(self) -> int:
        return self._tally.done

    def retrying(self, event: RetryEvent) -> None:
        self._first_failure = self._first_failure or monotonic()
        self._tally.retries += 1
        self._vanished += isinstance(event.error, FileNotFoundError)
        self._tally.wait(f"waiting for the destination: {describe(event.error)}", event.delay)


class Arrival:
    def __init__(self, context: Context, layout: Layout, entry: Entry, tally: Counters) -> None:
        self._context = context
        self._layout = layout
        self._entry = entry
        self._tally = tally
        self._fresh = context.request.fresh

    async def run(self, nearby: Sequence[Arrived]) -> Arrived:
        """`nearby` are local copies to try before the entry's own places."""
        entry, open_files = self._entry, self._context.kit.open_files(self._entry.size)
        await open_files.take()
        try:
            return await self._with_retries(nearby)
        except OSError as error:
            size = self._tally.size or entry.size or 0
            needed = size if size <= SMALL else max(0, size - self._tally.done)
            raise disk_error(error, self._layout.root, needed) from error
        finally:
            open_files.give()

    async def _with_retries(self, nearby: Sequence[Arrived]) -> Arrived:
        async def store() -> Arrived:
            while True:
                try:
                    return await self._attempt(nearby)
                except (
                    ClaimConflictError
                ):  # Both may have given way, so they must not return together.
                    await asyncio.sleep(os.urandom(1)[0] / 1024)

        effort = StorageEffort(self._context, self._tally)
        return cast(Arrived, await call_while_progressing(effort.policy, store, effort))

    async def _attempt(self, nearby: Sequence[Arrived]) -> Arrived:
        claim = Claim(self._layout, self._entry, fresh=self._fresh, yielding=True)
        try:
            await self.obtain(claim)
            self._fresh = False
            if claim.present:
                return Arrived(self._layout.locations(self._entry), self._entry.size)
            return await Rounds(self._context, claim, self._tally).run(nearby)
        finally:
            if not claim.released:
                await disk_threads.finish(claim.release)

    async def obtain(self, claim: Claim) -> None:
        """Wait for as long as another process is getting somewhere with the file."""
        kit, path, pause = self._context.kit, printable(self._entry.path), 0.02
        last: LockHolder | None = None
        stalled = None
        heard_at = monotonic()
        # Looking at a large file may mean hashing it, which must not hold up a batch.
        batched = claim.small or self._entry.size is None
        while rival := await (
            kit.claims.run(claim) if batched else disk_threads.run(claim.attempt)
        ):
            if rival != last:
                last, heard_at = rival, monotonic()
            self._tally.done = max(self._tally.done, min(rival.bytes_done or 0, self._most))
            self._tally.wait(f"waiting for {rival.who}, which is fetching {path}", 0.5)
            if monotonic() - heard_at >= _patience_with(rival):
                stalled = await disk_threads.run(claim.holder) if claim.small else rival.who
                claim.insist()
                last = None
            else:
                await asyncio.sleep(pause)
                pause = min(1.5 * pause, 0.25)
        if stalled and not claim.present:
            logger.warning("Taking over %s, on which %s has stalled", path, stalled)
        self._tally.wait("", 0)

    @property
    def _most(self) -> int:
        return 1 << 63 if self._entry.size is None else self._entry.size


def _patience_with(rival: LockHolder) -> float:
    """Seconds to wait for a rival that gains no byte."""
    if rival.alive is not None:
        return _IDLE_AFTER if rival.alive else 0.0
    return QUIET_AFTER if rival.bytes_done is None else _FOREIGN_QUIET_AFTER
