"""One call on the engine: its parts, put together, and what can be done with them."""

import math
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from aioresilient._engine.manifest import ManifestTransfer, PartialTransfer, SharedLimits
from aioresilient._engine.reuse.finder import ReuseFinder
from aioresilient._engine.sinks.disk import DiskDestination
from aioresilient._engine.sinks.size_limit import SizeLimit
from aioresilient._engine.transfer import SOURCES_AT_ONCE, transfer
from aioresilient._model.entry import Entry
from aioresilient._model.events import FileFinished, FilesListed, SourcesResolved
from aioresilient._model.failures import FilesVanishedError, RestartError, StaleListingError
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._progress.log import logger
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._requests.metadata import MetadataRetrier
from aioresilient._requests.restart import Restart
from aioresilient._resolve.hub_api import SharedHubState
from aioresilient._resolve.probe import PROBES_AT_ONCE, OptionalProbes
from aioresilient._resolve.resolver import Resolver
from aioresilient._sources import hub_env
from aioresilient._sources.table import SourceTable
from aioresilient._store.placement import CacheSettings, Placement, place
from aioresilient._store.retrier import DiskRetrier
from aioresilient._store.scan import Inventory, scan
from aioresilient._tasks.group import map_bounded
from aioresilient.errors import ManifestError

if TYPE_CHECKING:
    from aioresilient._engine.keep_going import Failures
    from aioresilient._engine.peers import Peers
    from aioresilient._engine.ranges.memory import RangeReader
    from aioresilient._engine.sinks.disk_claim import DiskClaims

_RESTARTS_THE_CALL = (StaleListingError, FilesVanishedError)


async def _as_given(source: Resolved) -> Resolved:
    return source


def _import_transfer_code() -> None:
    """A warm hit is spared these imports, and a download can make them while it waits."""
    import aioresilient._engine.file
    import aioresilient._engine.sinks.disk_claim
    import aioresilient._sources.http.reader
    import aioresilient._store.staging  # noqa: F401


class Operation:
    def __init__(
        self,
        request: Request,
        tracker: ProgressTracker,
        sources: SourceTable,
        shared: SharedLimits,
        hubs: SharedHubState,
    ) -> None:
        self.request = request
        self.tracker = tracker
        self.sources = sources
        self.shared = shared
        self._claims: DiskClaims | None = None
        self._retrier = MetadataRetrier(shared.requests, tracker.general)
        self._disk = DiskRetrier(shared.requests.restart_policy, tracker.general)
        self.cache = CacheSettings(
            request.cache_dir or hub_env.cache_dir(), symlinks=not hub_env.symlinks_disabled()
        )
        self._resolver = Resolver(
            request, sources, self._retrier, self._disk, self.cache, hubs, _import_transfer_code
        )
        self._reuse = ReuseFinder(request, sources, self._retrier, self.cache, shared.requests)
        self._destinations: list[DiskDestination] = []
        self._attempts = 0
        self._failure: RestartError | None = None
        """Of the last attempt."""
        self._given_up: Failures | None = None
        """What this attempt has given up, with `keep_going`."""
        self._peers: Peers | None = None
        self.resuming = request.resuming
        self.probes = OptionalProbes(sources, self._retrier)

    async def download(self, peers: "Peers | None" = None) -> list[Path]:
        """Transfer, and start again if a source has changed meanwhile or files have vanished."""
        self._peers = peers
        policy = self.shared.requests.restart_policy
        restart = Restart(policy, _RESTARTS_THE_CALL, self.tracker.general, "the transfer")
        return await restart.run(self._attempt)

    def range_reader(self, entry: Entry, mirror: int | None) -> "RangeReader":
        from aioresilient._engine.ranges.memory import RangeReader

        return RangeReader(entry, self.sources, self.shared.requests, mirror)

    async def resolve(self, *, probing: bool = True) -> list[Resolved]:
        """`probing` asks a plain URL for its size and version, which a download learns anyway."""
        resolve = self._resolver.resolve
        resolved = await map_bounded(
            lambda source: resolve(source, probing=probing),
            self.request.sources,
            limit=SOURCES_AT_ONCE,
        )
        await self._check_size(resolved)
        return resolved

    async def inventory(self) -> list[Inventory]:
        """What is there already of each source. Nothing is written."""
        from aioresilient._engine.inventory import completed

        def count(entry: Entry, size: int) -> None:
            self.tracker.emit(FileFinished(entry, size))

        async def take(placement: Placement) -> Inventory:
            found = await scan(self._disk, placement, count)
            # A dry run fails where the real one would. Only `verify` distrusts without `fresh`.
            if self.request.fresh or not self.request.distrust:
                await self._disk.run(placement.layout.root, placement.layout.check_overwrites)
            return await completed(found, placement, self._disk, self.probes)

        placed = await self._place_all(await self.resolve())
        return await map_bounded(
            take, [placement for _, placement in placed], limit=SOURCES_AT_ONCE
        )

    async def place(self, resolved: Resolved) -> Placement:
        shown = os.fspath(self.request.to or self.cache.folder)
        return await self._disk.run(shown, place, self.request, resolved, self.cache)

    def destination(self, placement: Placement) -> DiskDestination:
        emit, fresh = self.tracker.emit, self.request.fresh
        return DiskDestination(placement, self._disk, self._disk_claims, emit, fresh=fresh)

    def _disk_claims(self) -> "DiskClaims":
        if self._claims is None:
            from aioresilient._engine.sinks.disk_claim import DiskClaims

            self._claims = DiskClaims(self.shared.requests.timeouts)
        return self._claims

    async def _attempt(self) -> list[Path]:
        sources, given = self.request.sources, self.request.resolved
        self._attempts += 1
        if isinstance(self._failure, StaleListingError):
            logger.warning("Listing the source again: %s", self._failure)
            given = None
        try:
            if self.request.keep_going:
                from aioresilient._engine.keep_going import Failures

                attempts = self.shared.requests.policy.attempts or math.inf
                last = self._attempts >= min(attempts, StaleListingError.most_attempts)
                self._given_up = Failures(can_list_again=not last)
                given = await self._given_up.resolve_all(sources, self._resolver.resolve)
            if given is None:
                paths = await transfer(sources, self._resolver.resolve, self._open_destinations)
            else:
                paths = await transfer(given, _as_given, self._open_destinations)
            if len(self._destinations) > 1:  # The first may have finished long ago.
                await map_bounded(
                    DiskDestination.confirm, self._destinations, limit=SOURCES_AT_ONCE
                )
            if self._given_up is not None:
                self._given_up.raise_if_any(self.tracker)
            return paths
        except _RESTARTS_THE_CALL as error:
            self._failure, self.resuming = error, True
            if isinstance(error, StaleListingError) and all(
                isinstance(s, Manifest) for s in sources
            ):
                raise error.in_manifest() from None
            raise

    async def _open_destinations(self, resolved: list[Resolved]) -> list[ManifestTransfer]:
        limit = await self._check_size(resolved)
        self.tracker.emit(SourcesResolved(tuple(resolved)))
        placed = await self._place_all(resolved)
        destinations = [self.destination(placement) for _, placement in placed]
        self._destinations = destinations
        if self.request.fresh and not self.resuming:
            await map_bounded(DiskDestination.start_afresh, destinations, limit=SOURCES_AT_ONCE)
        transfers = []
        for (source, placement), disk in zip(placed, destinations, strict=True):
            kind, reuse = self._kind_of_transfer(disk), partial(self._reuse.find, source, placement)
            transfers.append(
                kind(limit.apply_to(disk), self.sources, self.shared, self.tracker, reuse)
            )
        return transfers

    def _kind_of_transfer(self, disk: DiskDestination) -> Callable[..., ManifestTransfer]:
        """Each takes the arguments of `ManifestTransfer`, so that no option reaches only some."""
        if (failures := self._given_up) is not None:
            from aioresilient._engine.keep_going import KeepGoingTransfer

            # It judges the whole call. So a cluster refuses it, and it is never split into shards.
            assert self._peers is None
            assert not self.request.partial
            return partial(KeepGoingTransfer, failures, disk, sources=self.request.sources)
        if self._peers is not None:
            from aioresilient._engine.peers import PeerTransfer

            return partial(PeerTransfer, self._peers)
        return PartialTransfer if self.request.partial else ManifestTransfer

    async def _check_size(self, resolved: list[Resolved]) -> SizeLimit:
        """Refuse what is over `max_bytes`, as far as that can be told before the transfer."""
        entries = [entry for source in resolved for entry in source.manifest.files]
        limit = SizeLimit(self.request.max_bytes, sum(e.size or 0 for e in entries))
        if limit.is_set and len(entries) > 1:  # A single file's reply tells its size in time.
            ask = self.probes.ask
            unsized = [entry for entry in entries if entry.size is None]
            told = await map_bounded(lambda e: ask(e, e.urls[0]), unsized, limit=PROBES_AT_ONCE)
            limit.check(sum(entry.size or 0 for entry in told if entry))
        return limit

    async def _place_all(self, resolved: list[Resolved]) -> list[tuple[Resolved, Placement]]:
        if self.request.side_by_side:
            in_folder = (s for s in resolved if s.pin is None or self.request.to is not None)
            for name, count in Counter(source.manifest.name for source in in_folder).items():
                if count > 1:
                    raise ManifestError(
                        f"{count} sources would land under the name {name or 'files'!r}; "
                        "fetch them into separate destinations"
                    )
        if self._given_up is not None:
            placed = await self._given_up.place_all(resolved, self.place)
            placements = [placement for _, placement in placed]
        else:
            placements = await map_bounded(self.place, resolved, limit=SOURCES_AT_ONCE)
            placed = list(zip(resolved, placements, strict=True))
        for placement in placements if self.request.delete and self._failure is None else ():
            if not placement.finds_stale:
                logger.warning(
                    "delete is ignored for %s: stale files are found only in a folder, "
                    "for a source of several files or a manifest that has a name",
                    placement.name,
                )
        self.tracker.emit(FilesListed(tuple(e for each in placements for e in each.entries)))
        return placed
