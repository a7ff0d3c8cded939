"""Pinning a repository: from the cache where that is enough, and else from a Hub."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING

from aioresilient._engine.context import Context
from aioresilient._engine.kit import disk_threads, logger, readers
from aioresilient._engine.manifest import Delivery, on_disk
from aioresilient._model.entry import Entry
from aioresilient._model.limits import MAX_JSON_BYTES
from aioresilient._model.location import HubMirror, RepoLocation, parse_mirror
from aioresilient._model.manifest import Manifest
from aioresilient._model.pin import Pin
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import select
from aioresilient._model.tree import Tree, entries_of
from aioresilient._model.urls import redact
from aioresilient._resolve.mirrors import mirrored
from aioresilient._sources.hub import commit_of, files_url, tree_of
from aioresilient._store.destination import folder_for
from aioresilient._store.folder import repo_metadata_in
from aioresilient._store.repo_metadata import RepoMetadata
from aioresilient._tasks.crew import stop
from aioresilient.errors import NotFoundError, TransferError, UnavailableError

if TYPE_CHECKING:
    from aioresilient._http.client import Page

_PATIENCE_WITH_CACHE = 3.0
_PATIENCE_WITH_MIRROR = 5.0


async def resolve_hub(context: Context, source: RepoLocation, *, link: bool = False) -> Resolved:
    return await _Resolver(context, source, link).run()


class _Resolver:
    def __init__(self, context: Context, source: RepoLocation, link: bool) -> None:
        self._context = context
        self._link = link
        self._source = source
        self._mirrors = [parse_mirror(text) for text in context.request.mirrors]
        self._repo = os.path.join(context.cache, source.folder)
        self._notes = [RepoMetadata(self._repo, source)]
        if context.request.to is not None:
            self._notes.insert(
                0, repo_metadata_in(folder_for(context.request, source.name), source)
            )
        self._heard_at = monotonic()

    async def run(self) -> Resolved:
        context, source = self._context, self._source
        cached = await self._cached() if context.offline or source.pinned else None
        if cached and (context.offline or (cached.pin and cached.pin.tree is not None)):
            return self._served(cached)
        if context.offline:
            raise NotFoundError(f"{source} is not cached; unset HF_HUB_OFFLINE and run again")
        asking = asyncio.create_task(self._ask_hubs())
        try:
            while (
                not asking.done() and (quiet := monotonic() - self._heard_at) < _PATIENCE_WITH_CACHE
            ):
                await asyncio.wait([asking], timeout=_PATIENCE_WITH_CACHE - quiet)
            down = not asking.done() or isinstance(asking.exception(), UnavailableError)
            if down and (whole := await self._cached_and_whole()):
                logger.warning(
                    "%s is unavailable, so %s is served from the cache and may be out of date",
                    *(redact(context.endpoint), source.repo),
                )
                return self._served(whole)
            pin = await asking
        finally:
            await stop([asking])
        return await disk_threads.run(self._chosen, pin)

    def _served(self, cached: Resolved) -> Resolved:
        if cached.pin and cached.pin.tree is None:
            logger.warning(
                "%s was cached without its listing, so it could not be checked for missing files",
                self._source.repo,
            )
        return cached

    async def _ask_hubs(self) -> Pin:
        """The endpoint is asked first, and mirrors that are Hubs stand in while it is down."""
        first = self._context.endpoint
        spares = [mirror.endpoint for mirror in self._mirrors if isinstance(mirror, HubMirror)]
        for endpoint in [first, *spares] if spares else ():
            try:
                async with asyncio.timeout(None) as alarm:
                    return await self._ask(endpoint, alarm)
            except (TransferError, TimeoutError) as error:
                if endpoint == first and not isinstance(error, UnavailableError | TimeoutError):
                    raise
                logger.warning("%s did not list %s", redact(endpoint), self._source.repo)
        return await self._ask(first, None)

    async def _ask(self, endpoint: str, alarm: asyncio.Timeout | None) -> Pin:
        context, source = self._context, self._source

        async def ask(url: str) -> "Page":
            if alarm is not None:
                alarm.reschedule(asyncio.get_running_loop().time() + _PATIENCE_WITH_MIRROR)
            page = await context.get(url, limit=MAX_JSON_BYTES, hub=True)
            self._heard_at = monotonic()
            return page

        commit = source.revision if source.pinned else await commit_of(ask, endpoint, source)
        tree = await on_disk(context, self._repo, self._stored_tree, commit)
        if tree is not None:
            return Pin(source, commit, tree)
        return Pin(source, commit, await tree_of(ask, endpoint, source, commit), listed=True)

    def _stored_tree(self, commit: str) -> Tree | None:
        trees = (notes.tree(commit) for notes in self._notes)
        return next((tree for tree in trees if tree is not None), None)

    async def _cached(self) -> Resolved | None:
        stored = await on_disk(self._context, self._repo, self._stored)
        return await self._unlisted(stored) if isinstance(stored, Pin) else stored

    def _stored(self) -> Resolved | Pin | None:
        commit = next(filter(None, (notes.commit() for notes in self._notes)), None)
        if commit is None:
            return None
        pin = Pin(self._source, commit, self._stored_tree(commit))
        return pin if pin.tree is None else self._chosen(pin)

    async def _unlisted(self, pin: Pin) -> Resolved | None:
        """Take a snapshot that has no listing for what it holds."""
        from aioresilient._sources.local import list_local

        try:
            listing = await list_local(os.path.join(self._repo, "snapshots", pin.commit), readers)
            return self._selected(pin, listing.entries)
        except NotFoundError:
            return None

    async def _cached_and_whole(self) -> Resolved | None:
        try:
            cached = await self._cached()
        except NotFoundError:  # The files that are asked for may be newer than the cache.
            return None
        if cached is None or await (await Delivery.of(self._context, cached)).lacking():
            return None
        return cached

    def _chosen(self, pin: Pin) -> Resolved:
        assert pin.tree is not None
        request, source = self._context.request, self._source
        entries = entries_of(pin.tree, files_url(self._context.endpoint, source, pin.commit))
        single = source.path in pin.tree and (self._link or request.one_file)
        pinned = replace(source, revision=pin.commit)
        return self._selected(
            pin, mirrored(request, entries, single=single, repository=pinned, listed=True)
        )

    def _selected(self, pin: Pin, entries: Sequence[Entry]) -> Resolved:
        request, source = self._context.request, self._source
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
