"""Resolving a repository: from this machine where that is enough, and else from a Hub."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from aioresilient._model.entry import Entry
from aioresilient._model.failures import MissingRevisionError
from aioresilient._model.location import RepoLocation
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import STATE_FOLDER, quoted
from aioresilient._model.pin import Pin
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import select
from aioresilient._model.tree import entries_of, is_below, is_our_state
from aioresilient._model.urls import redact
from aioresilient._progress.log import logger
from aioresilient._requests.metadata import MetadataRetrier
from aioresilient._resolve.hub_api import SharedHubState
from aioresilient._resolve.hub_listing import HubListing
from aioresilient._resolve.hub_stored import StoredRepository
from aioresilient._resolve.mirrors import mirrored
from aioresilient._sources.hub import files_url
from aioresilient._sources.table import SourceTable
from aioresilient._store.placement import CacheSettings, place
from aioresilient._store.retrier import DiskRetrier
from aioresilient._store.scan import scan
from aioresilient._tasks.pools import disk_threads
from aioresilient._tasks.race import first_result
from aioresilient.errors import AccessDeniedError, NotFoundError, UnavailableError

_WAIT_WITH_COPY = 3.0
"""Seconds for which a Hub may be silent or failing, before a whole copy is served instead."""


class HubResolver:
    def __init__(
        self,
        source: RepoLocation,
        request: Request,
        sources: SourceTable,
        retrier: MetadataRetrier,
        disk: DiskRetrier,
        cache: CacheSettings,
        shared: SharedHubState,
        *,
        link: bool,
        while_listing: Callable[[], None] | None,
    ) -> None:
        """`link` says that the source was given as a download link."""
        self._source = source
        self._request = request
        self._sources = sources
        self._retrier = retrier
        self._disk = disk
        self._cache = cache
        self._link = link
        self._stored = StoredRepository(source, request, request.absolute(cache.folder))
        self._listing = HubListing(
            source, request, sources, retrier, shared, self._stored, disk, while_listing
        )

    async def resolve(self) -> Resolved:
        resolved = await (self._offline() if self._sources.hub.offline else self._online())
        assert resolved.pin is not None
        if resolved.pin.unlisted:
            logger.warning(
                "%s was cached without its listing, so it could not be checked for missing files",
                self._source.repo,
            )
        return resolved

    async def _offline(self) -> Resolved:
        if self._request.must_list:
            raise NotFoundError(
                f"only the Hub can tell if {self._source.repo} has moved; unset HF_HUB_OFFLINE"
            )
        pin = await self._disk.run(self._stored.folder, self._stored.from_local_dir)
        if pin is not None and await self._whole_copy() is None:
            logger.warning(
                "huggingface_hub filled this folder, and does not note from which repository or "
                "branch; it is taken to be %s",
                self._source.repo,
            )
            resolved = await disk_threads.run(self._chosen, pin)
            return resolved if pin.tree else replace(resolved, pin=replace(pin, parts={}))
        if copy := await self._copy():
            return copy
        raise NotFoundError(f"{self._source} is not cached; unset HF_HUB_OFFLINE and run again")

    async def _online(self) -> Resolved:
        source = self._source
        pin = await self._listing.stored_pin(source.revision) if source.pinned else None
        try:
            found: Pin | Resolved = pin or await first_result(
                self._listed, self._copy_in_outage, self._copy_before_deadline
            )
        except MissingRevisionError as error:
            raise NotFoundError(str(error)) from None
        except UnavailableError:
            if copy := await self._instead(f"{self._endpoint} is unavailable"):
                return copy
            raise
        except (AccessDeniedError, NotFoundError) as refusal:
            if copy := await self._instead(f"{self._endpoint} refuses", f" ({refusal})"):
                return copy
            raise
        return await disk_threads.run(self._chosen, found) if isinstance(found, Pin) else found

    async def _listed(self) -> Pin | Resolved:
        return await self._listing.pin()

    async def _copy_in_outage(self) -> Resolved | None:
        timer = self._listing.timer
        await timer.expired(_WAIT_WITH_COPY)
        with contextlib.suppress(NotFoundError):
            if (copy := await self._copy()) and self._may_lack_files(copy):
                await timer.failing()
        return await self._instead(f"{self._endpoint} is unavailable")

    async def _copy_before_deadline(self) -> Resolved | None:
        """The other half of the time is for checking the copy, and putting it in place."""
        if self._request.timeout is None:
            return None
        await asyncio.sleep(self._request.timeout / 2)
        return await self._instead(f"{self._endpoint} has not answered in half of the timeout")

    async def _instead(self, why: str, detail: str = "") -> Resolved | None:
        if copy := await self._whole_copy(may_replace=self._request.to is None):
            logger.warning(
                "%s, so %s is served from the cache and may be out of date%s",
                *(why, self._source.repo, detail),
            )
        return copy

    def _may_lack_files(self, copy: Resolved) -> bool:
        """Without a listing, it is surely whole only if it has each file that the call names."""
        assert copy.pin is not None
        names, paths = set(self._request.include), {entry.path for entry in copy.manifest.files}
        return copy.pin.unlisted and not (copy.single or (names and names <= paths))

    @property
    def _endpoint(self) -> str:
        return redact(self._sources.hub.endpoint)

    async def _whole_copy(self, *, may_replace: bool = True) -> Resolved | None:
        with contextlib.suppress(NotFoundError):  # What is asked for may be newer than the copy.
            if copy := await self._copy():
                disk, folder = self._disk, self._stored.folder
                placement = await disk.run(folder, place, self._request, copy, self._cache)
                found = await scan(disk, placement)
                lacking = await disk.run(folder, placement.lacking, found.missing + found.wrong)
                if lacking:
                    return None
                if may_replace:
                    return copy
                # The folder may hold a newer version than the copy, and must lose nothing to it.
                stale = partial(disk.run, folder, placement.layout.stale, placement.entries)
                return None if found.wrong or (self._request.delete and await stale()) else copy
        return None

    async def _copy(self) -> Resolved | None:
        """The commit that the revision last stood for, however many of its files are here."""
        if self._request.must_list:
            return None
        stored = self._stored
        if (commit := await self._disk.run(stored.folder, stored.commit)) is None:
            return None
        if pin := await self._disk.run(stored.folder, stored.pin, commit):
            return await disk_threads.run(self._chosen, pin)
        with contextlib.suppress(NotFoundError):
            return await self._unlisted(commit)
        return None

    async def _unlisted(self, commit: str) -> Resolved | None:
        """Take a snapshot that another client has filled for what it holds."""
        stored, path = self._stored, self._source.path
        folder = os.path.join(stored.folder, "snapshots", commit, path).rstrip("/")
        listing = await self._sources.of(folder).list(folder, self._retrier)
        entries = [
            replace(entry, path=path if listing.single else os.path.join(path, entry.path))
            for entry in listing.entries
        ]
        ours = await self._disk.run(stored.folder, stored.files_in_parts, commit)
        if all(entry.path in ours for entry in entries):
            return None
        return self._selected(Pin(self._source, commit, None), entries)

    def _chosen(self, pin: Pin) -> Resolved:
        request, source, files = self._request, self._source, pin.files
        self._warn_of_state(pin)
        entries = entries_of(files, files_url(self._sources.hub.endpoint, source, pin.commit))
        single = source.path in files and (self._link or request.one_file)
        pinned = replace(source, revision=pin.commit)
        return self._selected(
            pin, mirrored(request, entries, single=single, repository=pinned, listed=True)
        )

    def _selected(self, pin: Pin, entries: Sequence[Entry]) -> Resolved:
        request, source = self._request, self._source
        chosen = select(
            entries,
            path=source.path,
            include=request.include,
            exclude=request.exclude,
            weights=request.weights,
            what=source.repo,
        )
        single = len(chosen) == 1 and chosen[0].path == source.path
        link = single and self._link
        name = source.path.rpartition("/")[2] if link else source.name
        manifest = Manifest(chosen, name=name, source=str(replace(source, revision=pin.commit)))
        return Resolved(manifest, pin, single, link, ref=source.revision)

    def _warn_of_state(self, pin: Pin) -> None:
        folder = self._source.path
        if paths := [p for p in pin.files if is_our_state(p) and is_below(p, folder)]:
            more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            logger.warning(
                "Leaving out %s%s of %s: the name %s is reserved",
                *(quoted(paths[0]), more, self._source.repo, STATE_FOLDER),
            )
