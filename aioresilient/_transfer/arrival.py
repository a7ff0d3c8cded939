"""One file, from claiming it to publishing it, through the hiccups of its destination."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from aioresilient._plan.entry import Entry
from aioresilient._retry import (
    RetryEvent,
    call_while_progressing,
)
from aioresilient._store.claim import Claim, Rival
from aioresilient._store.layout import Layout
from aioresilient._store.leftovers import QUIET_AFTER
from aioresilient._store.volume import disk_error
from aioresilient._transfer.context import Context
from aioresilient._transfer.effort import describe
from aioresilient._transfer.kit import chores, logger
from aioresilient._transfer.rounds import Arrived, Rounds
from aioresilient._transfer.tracker import Tally

_VANISHINGS = 4
_FOREIGN_QUIET_AFTER = 30.0
"""huggingface_hub keeps no journal, and its partial file grows only every 10 MiB."""


class StorageEffort:
    """The combinator's `Headway` for the destination."""

    shared = 0
    excused = 0.0

    def __init__(self, context: Context, tally: Tally) -> None:
        self._tally = tally
        self._vanished = 0
        self.policy = context.kit.storage_policy

    @property
    def patience(self) -> float | None:
        return 0.0 if self._vanished > _VANISHINGS else None

    @property
    def own(self) -> int:
        return self._tally.done

    def waiting(self, event: RetryEvent) -> None:
        self._tally.retries += 1
        self._vanished += isinstance(event.error, FileNotFoundError)
        self._tally.wait(f"waiting for the destination: {describe(event.error)}", event.delay)


class Arrival:
    def __init__(self, context: Context, layout: Layout, entry: Entry, tally: Tally) -> None:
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
            needed = max(0, (self._tally.size or entry.size or 0) - self._tally.done)
            raise disk_error(error, self._layout.root, needed) from error
        finally:
            open_files.give()

    async def _with_retries(self, nearby: Sequence[Arrived]) -> Arrived:
        async def store() -> Arrived:
            return await self._attempt(nearby)

        effort = StorageEffort(self._context, self._tally)
        return await call_while_progressing(effort.policy, store, effort)

    async def _attempt(self, nearby: Sequence[Arrived]) -> Arrived:
        claim = Claim(self._layout, self._entry, fresh=self._fresh)
        self._fresh = False
        try:
            await self._obtain(claim)
            if claim.present:
                return Arrived(self._layout.locations(self._entry), self._entry.size)
            return await Rounds(self._context, claim, self._tally).run(nearby)
        finally:
            if not claim.released:
                await chores.finish(claim.release)

    async def _obtain(self, claim: Claim) -> None:
        """Wait for as long as another process is getting somewhere with the file."""
        kit, pause = self._context.kit, 0.02
        last: Rival | None = None
        heard_at = monotonic()
        # Looking at a large file may mean hashing it, which must not hold up a batch.
        batched = claim.small or self._entry.size is None
        while rival := await (kit.claims.run(claim) if batched else chores.run(claim.attempt)):
            if rival != last or rival.alive:
                last, heard_at = rival, monotonic()
            self._tally.done = max(self._tally.done, min(rival.bytes_done or 0, self._most))
            self._tally.wait(f"waiting for {rival.who}, which is fetching {self._entry.path}", 0.5)
            patience = QUIET_AFTER if rival.bytes_done is None else _FOREIGN_QUIET_AFTER
            if rival.alive is False or monotonic() - heard_at > patience:
                who = rival.who if not claim.small else await chores.run(claim.holder)
                logger.warning("Taking over %s, on which %s has stalled", self._entry.path, who)
                claim.insist = True
            else:
                await asyncio.sleep(pause)
                pause = min(1.5 * pause, 0.25)
        self._tally.wait("", 0)

    @property
    def _most(self) -> int:
        return 1 << 63 if self._entry.size is None else self._entry.size
