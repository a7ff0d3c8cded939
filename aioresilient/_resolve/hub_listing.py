"""Asking the Hubs for a commit, and for as much of its listing as a call needs."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from aioresilient._model.location import HubMirror, RepoLocation, parse_mirror
from aioresilient._model.pin import Pin
from aioresilient._model.request import Request
from aioresilient._model.tree import is_below
from aioresilient._model.urls import redact
from aioresilient._progress.log import logger
from aioresilient._requests.metadata import MetadataRetrier
from aioresilient._resolve.hub_api import NO_ANSWER, HubApi, SharedHubState
from aioresilient._resolve.hub_stored import StoredRepository
from aioresilient._sources.hub import Revision
from aioresilient._sources.table import SourceTable
from aioresilient._store.retrier import DiskRetrier
from aioresilient._tasks.race import first_result
from aioresilient.errors import (
    AccessDeniedError,
    ManifestError,
    NotFoundError,
    TransferError,
    UnavailableError,
)

_WAIT_WITH_MIRROR = 5.0


class HubListing:
    def __init__(
        self,
        source: RepoLocation,
        request: Request,
        sources: SourceTable,
        retrier: MetadataRetrier,
        shared: SharedHubState,
        stored: StoredRepository,
        disk: DiskRetrier,
        while_listing: Callable[[], None] | None,
    ) -> None:
        """`while_listing` is None unless the files are to be downloaded."""
        mirrors = (
            m.endpoint for m in map(parse_mirror, request.all_mirrors) if isinstance(m, HubMirror)
        )
        others = () if request.must_list else mirrors  # They may be behind.
        self._hub, *self._mirrors = (
            HubApi(endpoint, source, sources.http_of(endpoint), retrier, shared)
            for endpoint in dict.fromkeys([sources.hub.endpoint, *others])
        )
        self.timer = self._hub.timer
        self._source = source
        self._stored = stored
        self._disk = disk
        self._while_listing = while_listing
        self._list_again = request.distrust or request.fresh

    async def stored_pin(self, commit: str) -> Pin | None:
        """The listing that may be used in place of a new one."""
        if self._list_again:
            return None
        return await self._disk.run(self._stored.folder, self._stored.pin, commit)

    async def pin(self) -> Pin:
        """Mirrors that are Hubs stand in while the endpoint is down, or its listing is unsound."""
        cached, denied = await self._disk.run(self._stored.folder, self._stored.commit), None
        for api in [self._hub, *self._mirrors] if self._mirrors else ():
            try:
                return await first_result(
                    functools.partial(self._pin_at, api, cached), functools.partial(_give_up, api)
                )
            except TransferError as error:
                if api is self._hub and not isinstance(error, UnavailableError | ManifestError):
                    raise
                denied = error if isinstance(error, AccessDeniedError) else denied
                logger.warning(
                    "%s did not list %s: %s", redact(api.endpoint), self._source.repo, error
                )
        try:
            return await self._pin_at(self._hub, cached)
        except UnavailableError as error:
            if denied is None:
                raise
            raise denied from error  # Unlike the Hub's outage, this is the user's to put right.

    async def _pin_at(self, api: HubApi, cached: str | None) -> Pin:
        """`cached` is the commit that the revision last stood for.

        If it has moved, a whole listing lets the new snapshot keep the old one's unchanged files.
        """
        source, wanted = self._source, self._stored.wanted
        if source.path and (pin := await self._by_head(api, source.path, cached)):
            return pin
        if self._while_listing and not wanted and cached is None:
            api.preconnect()
        revision = await api.revision()
        pin = await self.stored_pin(revision.commit)
        if pin is not None and self._has_all(pin, revision):
            return pin
        if self._while_listing:  # It runs once the next request has been sent.
            asyncio.get_running_loop().call_soon(self._while_listing)
        commit = revision.commit
        if wanted and (not source.path or cached not in (None, commit)):
            with contextlib.suppress(*NO_ANSWER):  # One page costs no more than a part does.
                return Pin(source, commit, await api.tree(revision, one_page=True), listed=True)
        if wanted:
            # If one is not found, the whole listing says what there is instead.
            with contextlib.suppress(NotFoundError, ManifestError):
                parts = {path: await api.part(revision, path) for path in wanted}
                if all(parts.values()):
                    return Pin(source, commit, None, listed=True, parts=parts)
        return Pin(source, commit, await api.tree(revision), listed=True)

    async def _by_head(self, api: HubApi, path: str, cached: str | None) -> Pin | None:
        """One HEAD tells the commit, without the names of all files that a revision comes with."""
        head = await api.head(path)
        if head.commit is None:
            return None
        pin = await self.stored_pin(head.commit)
        if pin is not None and (pin.parts or path in pin.files):
            return pin
        if head.record is None or cached not in (None, head.commit):
            return None
        file = await api.file(head.commit, path, head)
        return Pin(self._source, head.commit, None, True, {path: file}) if file else None

    def _has_all(self, pin: Pin, revision: Revision) -> bool:
        """The stored listing may have come from an endpoint that cut it short."""
        unlisted = (revision.files or frozenset()) - pin.files.keys()
        return not any(is_below(path, part) for path in unlisted for part in pin.parts or [""])


async def _give_up(api: HubApi) -> None:
    await api.timer.expired(_WAIT_WITH_MIRROR)
    raise UnavailableError("it is silent or failing")
