"""Pinning a repository: from the cache where that is enough, and else from a Hub."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING

from aioresilient._model.entry import Entry
from aioresilient._model.limits import MAX_JSON_BYTES
from aioresilient._model.location import HubMirror, RepoLocation, parse_mirror
from aioresilient._model.manifest import Manifest
from aioresilient._model.pin import Pin
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import select
from aioresilient._model.tree import Tree, entries_of
from aioresilient._model.urls import redact
from aioresilient._progress.log import logger
from aioresilient._resolve.mirrors import mirrored
from aioresilient._sources.base import Retrier
from aioresilient._sources.hub import commit_of, files_url, tree_of
from aioresilient._sources.table import SourceTable
from aioresilient._store.folder import repo_metadata_in
from aioresilient._store.placement import CacheSettings, folder_for, place
from aioresilient._store.repo_metadata import RepoMetadata
from aioresilient._store.retrier import DiskRetrier
from aioresilient._store.scan import scan
from aioresilient._tasks.group import Group
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import NotFoundError, TransferError, UnavailableError

if TYPE_CHECKING:
    from aioresilient._http.client import Page

_USE_CACHE_AFTER = 3.0
"""Seconds without a reply, after which a whole cached copy is served instead."""
_FAIL_OVER_AFTER = 5.0


class HubResolver:
    def __init__(
        self,
        request: Request,
        source: RepoLocation,
        sources: SourceTable,
        retrier: Retrier,
        disk: DiskRetrier,
        cache: CacheSettings,
        *,
        link: bool,
    ) -> None:
        self._request = request
        self._source = source
        self._sources = sources
        self._endpoint = sources.hub.endpoint
        self._retrier = retrier
        self._disk = disk
        self._cache = cache
        self._link = link
        self._mirrors = [parse_mirror(text) for text in request.mirrors]
        self._repo = os.path.join(request.absolute(cache.folder), source.folder)
        self._metadata = [RepoMetadata(self._repo, source)]
        if request.to is not None:
            self._metadata.insert(0, repo_metadata_in(folder_for(request, source.name), source))
        self._heard_at = monotonic()
        self._fallback: Resolved | None = None

    async def run(self) -> Resolved:
        offline, source = self._sources.hub.offline, self._source
        cached = await self._cached() if offline or source.pinned else None
        if cached and (offline or (cached.pin and cached.pin.tree is not None)):
            return self._served(cached)
        if offline:
            raise NotFoundError(f"{source} is not cached; unset HF_HUB_OFFLINE and run again")
        if (pin := await self._ask_unless_cached()) is not None:
            return await disk_threads.run(self._chosen, pin)
        assert self._fallback is not None
        logger.warning(
            "%s is unavailable, so %s is served from the cache and may be out of date",
            *(redact(self._endpoint), source.repo),
        )
        return self._served(self._fallback)

    async def _ask_unless_cached(self) -> Pin | None:
        """None if the Hub is silent or down, and the cache has a whole copy to fall back on."""
        pin = None
        try:
            async with Group(limit=1) as group:
                await group.start(self._fall_back_when_silent, group)
                pin = await self._ask_hubs()
                group.cancel()
        except UnavailableError:
            self._fallback = await self._cached_and_whole()
            if self._fallback is None:
                raise
        return pin

    async def _fall_back_when_silent(self, asking: Group) -> None:
        while (left := self._heard_at + _USE_CACHE_AFTER - monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        self._fallback = await self._cached_and_whole()
        if self._fallback is not None:
            asking.cancel()

    def _served(self, cached: Resolved) -> Resolved:
        if cached.pin and cached.pin.tree is None:
            logger.warning(
                "%s was cached without its listing, so it could not be checked for missing files",
                self._source.repo,
            )
        return cached

    async def _ask_hubs(self) -> Pin:
        """The endpoint is asked first, and mirrors that are Hubs stand in while it is down."""
        first = self._endpoint
        spares = [mirror.endpoint for mirror in self._mirrors if isinstance(mirror, HubMirror)]
        for endpoint in [first, *spares] if spares else ():
            try:
                async with asyncio.timeout(None) as timer:
                    return await self._ask(endpoint, timer)
            except (TransferError, TimeoutError) as error:
                if endpoint == first and not isinstance(error, UnavailableError | TimeoutError):
                    raise
                logger.warning("%s did not list %s", redact(endpoint), self._source.repo)
        return await self._ask(first, None)

    async def _ask(self, endpoint: str, timer: asyncio.Timeout | None) -> Pin:
        source = self._source

        async def ask(url: str) -> "Page":
            if timer is not None:
                timer.reschedule(asyncio.get_running_loop().time() + _FAIL_OVER_AFTER)
            page = await self._sources.http_of(url).get_api_page(
                url, self._retrier, limit=MAX_JSON_BYTES
            )
            self._heard_at = monotonic()
            return page

        commit = source.revision if source.pinned else await commit_of(ask, endpoint, source)
        tree = await self._disk.run(self._repo, self._stored_tree, commit)
        if tree is not None:
            return Pin(source, commit, tree)
        return Pin(source, commit, await tree_of(ask, endpoint, source, commit), listed=True)

    def _stored_tree(self, commit: str) -> Tree | None:
        trees = (metadata.tree(commit) for metadata in self._metadata)
        return next((tree for tree in trees if tree is not None), None)

    async def _cached(self) -> Resolved | None:
        stored = await self._disk.run(self._repo, self._stored)
        return await self._unlisted(stored) if isinstance(stored, Pin) else stored

    def _stored(self) -> Resolved | Pin | None:
        commit = next(filter(None, (metadata.commit() for metadata in self._metadata)), None)
        if commit is None:
            return None
        pin = Pin(self._source, commit, self._stored_tree(commit))
        return pin if pin.tree is None else self._chosen(pin)

    async def _unlisted(self, pin: Pin) -> Resolved | None:
        """Take a snapshot that has no listing for what it holds."""
        snapshot = os.path.join(self._repo, "snapshots", pin.commit)
        try:
            listing = await self._sources.of(snapshot).list(snapshot, self._retrier)
            return self._selected(pin, listing.entries)
        except NotFoundError:
            return None

    async def _cached_and_whole(self) -> Resolved | None:
        try:
            cached = await self._cached()
        except NotFoundError:  # The files that are asked for may be newer than the cache.
            return None
        if cached is None:
            return None
        placement = await self._disk.run(self._repo, place, self._request, cached, self._cache)
        found = await scan(self._disk, placement)
        lacking = await self._disk.run(self._repo, placement.lacking, found.missing + found.wrong)
        return None if lacking else cached

    def _chosen(self, pin: Pin) -> Resolved:
        assert pin.tree is not None
        request, source = self._request, self._source
        entries = entries_of(pin.tree, files_url(self._endpoint, source, pin.commit))
        single = source.path in pin.tree and (self._link or request.one_file)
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
        return Resolved(manifest, pin, single, link)
