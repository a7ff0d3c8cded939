"""Requests to a Hub's API. Callers of one client that want the same answer share one request."""

import asyncio
import contextlib
import copy
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakValueDictionary

from aioresilient._model.limits import MAX_JSON_BYTES
from aioresilient._model.location import RepoLocation
from aioresilient._model.tree import Tree, below, is_below
from aioresilient._model.urls import join
from aioresilient._requests.metadata import MetadataRetrier
from aioresilient._requests.outage import EndpointHealth, OutageTimer
from aioresilient._sources import hub
from aioresilient._sources.http.source import HttpSource
from aioresilient._sources.hub import FileHead, Revision
from aioresilient._tasks.threads import ended
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError, TransferError

if TYPE_CHECKING:
    from aioresilient._http.client import Page

T = TypeVar("T")

_IN_ADVANCE = 8
NO_ANSWER = (NotFoundError, AccessDeniedError, ManifestError)
"""How a request ends that an endpoint does not offer, to this user or at all."""


class _SharedTree(dict[str, dict[str, Any]]):
    """Unlike a plain `dict`, it can be referred to weakly."""


class SharedHubState:
    """What the calls of one engine know of the Hubs that they ask."""

    def __init__(self) -> None:
        self.trees: WeakValueDictionary[Hashable, _SharedTree] = WeakValueDictionary()
        """A commit never changes, so its listing serves for as long as any call still has it."""
        self._health: defaultdict[str, EndpointHealth] = defaultdict(EndpointHealth)
        self._timers: WeakValueDictionary[Hashable, OutageTimer] = WeakValueDictionary()
        self._running: dict[Hashable, asyncio.Future[object]] = {}

    def timer(self, endpoint: str, source: RepoLocation) -> OutageTimer:
        key = endpoint, source.api_path
        return self._timers.setdefault(key, OutageTimer(self._health[endpoint]))

    async def once(self, key: Hashable, call: Callable[[], Awaitable[T]]) -> T:
        """One caller asks while the others wait. If it is cancelled, the next one does."""
        while (outcome := self._running.get(key)) is not None:
            await ended(outcome)
            if not outcome.cancelled():
                if isinstance(result := outcome.result(), TransferError):
                    raise copy.copy(result)
                return cast(T, result)
        outcome = self._running[key] = asyncio.get_running_loop().create_future()
        try:
            outcome.set_result(own := await call())
            return own
        except TransferError as error:
            outcome.set_result(copy.copy(error))
            raise
        finally:
            del self._running[key]
            outcome.cancel()


class HubApi:
    """One repository at one endpoint."""

    def __init__(
        self,
        endpoint: str,
        source: RepoLocation,
        http: HttpSource,
        retrier: MetadataRetrier,
        shared: SharedHubState,
    ) -> None:
        self.endpoint = endpoint
        self.timer = shared.timer(endpoint, source)
        self._source = source
        self._http = http
        self._retrier = retrier.timed_by(self.timer)
        self._shared = shared

    def preconnect(self) -> None:
        """So that the files' first requests, which follow the listing, find connections open."""
        self._http.preconnect(self.endpoint, _IN_ADVANCE)

    async def revision(self) -> Revision:
        source = self._source
        try:
            return await self._once(
                ("revision", source.revision),
                lambda: hub.revision_of(self._get, self.endpoint, source),
            )
        except NO_ANSWER:
            if not source.pinned:
                raise
            return Revision(source.revision)  # It was asked only to check the listing.

    async def head(self, path: str, commit: str | None = None) -> FileHead:
        source = replace(self._source, revision=commit or self._source.revision)
        url = join(hub.files_url(self.endpoint, source, source.revision), path)

        async def ask() -> FileHead:
            response = await self._http.head(url, self._retrier)
            return hub.file_head_of(response) if response else FileHead()

        return await self._once(("head", url), ask)

    async def file(self, commit: str, path: str, head: FileHead) -> Tree | None:
        """The listing of one file, if a request at most can give it."""
        record = head.record
        if not head.certain:
            with contextlib.suppress(*NO_ANSWER):
                listed = await self._once(
                    ("file", commit, path),
                    lambda: hub.listed_file(self._get, self.endpoint, self._source, commit, path),
                )
                record = listed or record
        return None if record is None else {path: record}

    async def part(self, revision: Revision, path: str) -> Tree:
        """The listing of one file or folder."""
        files, commit = revision.files or frozenset(), revision.commit
        is_folder = path not in files and any(is_below(name, path) for name in files)
        if not is_folder and (file := await self.file(commit, path, await self.head(path, commit))):
            return file
        return below(await self.tree(revision, path), path)

    async def tree(self, revision: Revision, folder: str = "", *, one_page: bool = False) -> Tree:
        async def ask() -> Tree:
            if (tree := self._shared.trees.get(key)) is None:
                tree = self._shared.trees[key] = _SharedTree(
                    await hub.tree_of(
                        self._get, self.endpoint, self._source, revision, folder, one_page=one_page
                    )
                )
            return tree

        key = await self._key(("tree", revision.commit, folder, one_page))
        return await self._shared.once(key, ask)

    async def _get(self, url: str) -> "Page":
        return await self._http.get_api_page(url, self._retrier, limit=MAX_JSON_BYTES)

    async def _once(self, question: Hashable, call: Callable[[], Awaitable[T]]) -> T:
        return await self._shared.once(await self._key(question), call)

    async def _key(self, question: Hashable) -> Hashable:
        await self._http.prepare(self.endpoint)
        return self.endpoint, self._http.headers_for(self.endpoint), self._source.api_path, question
