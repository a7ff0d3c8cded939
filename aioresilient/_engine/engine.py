"""The one transfer engine. Every face of the package hands it a request, on the I/O loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from aioresilient._engine.manifest import SharedLimits
from aioresilient._engine.operation import Operation
from aioresilient._engine.single_flight import SingleFlight
from aioresilient._model.failures import RestartError
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.settings import Settings
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._requests.open_files import OpenFileLimit
from aioresilient._requests.retrying import RequestLimits
from aioresilient._resolve.hub_api import SharedHubState
from aioresilient._retry import as_outer
from aioresilient._sources.clients import Clients
from aioresilient._sources.table import SourceTable
from aioresilient._store.scan import Inventory

if TYPE_CHECKING:
    from aioresilient._engine.sinks.bucket.clean import AbortedUploads
    from aioresilient._engine.upload import BucketOperation
    from aioresilient._model.changes import Changes


class Engine:
    """It holds what a client's calls share, and is valid in the process that made it."""

    def __init__(self, settings: Settings) -> None:
        connections = settings.connections
        limiter = ConnectionLimiter(connections, settings.max_rate)
        self.settings = settings
        self._clients = Clients(settings, spare=lambda: limiter.spare)
        requests = RequestLimits(
            limiter,
            policy=settings.policy,
            restart_policy=as_outer(settings.policy),
            timeouts=settings.timeouts,
            is_reachable=self._clients.is_reachable,
        )
        self._shared = SharedLimits(requests, OpenFileLimit(), SingleFlight())
        self._sending = replace(requests, limiter=ConnectionLimiter(connections, settings.max_rate))
        self._hubs = SharedHubState()
        self._calls = 0

    async def download(self, request: Request, tracker: ProgressTracker) -> list[Path]:
        async with self.operation(request, tracker) as operation:
            return await operation.download()

    async def resolve(self, request: Request, tracker: ProgressTracker) -> list[Resolved]:
        async with self.operation(request, tracker) as operation:
            resolved = await operation.resolve()
            if not request.hash:
                return resolved
            from aioresilient._engine.locks import with_sha256

            return [await with_sha256(operation, source) for source in resolved]

    async def check(self, request: Request, tracker: ProgressTracker, lock: Manifest) -> "Changes":
        from aioresilient._engine.locks import compare

        async def list_files(source: str) -> Manifest:
            whole = Request(
                sources=(source,),
                token=request.token,
                mirrors=request.mirrors,
                cache_dir=request.cache_dir,
            )
            return (await self.resolve(whole, tracker))[0].manifest

        async with self.operation(replace(request, must_list=True), tracker) as operation:
            return await compare(operation, lock, list_files)

    async def inventory(self, request: Request, tracker: ProgressTracker) -> list[Inventory]:
        async with self.operation(request, tracker) as operation:
            return await operation.inventory()

    async def upload(self, request: Request, tracker: ProgressTracker, url: str) -> Manifest:
        async with self.operation(request, tracker) as operation:
            return await self.on_bucket(operation, url).upload()

    async def clean_bucket(
        self, request: Request, tracker: ProgressTracker, url: str
    ) -> "AbortedUploads":
        async with self.operation(request, tracker) as operation:
            return await self.on_bucket(operation, url).clean()

    def on_bucket(self, operation: Operation, url: str) -> "BucketOperation":
        from aioresilient._engine.upload import BucketOperation

        return BucketOperation(operation, url, self.settings, self._clients, self._sending)

    def limit_connections(self, most: int) -> None:
        """For an engine that shares the client's connections with those of other processes."""
        self._shared.requests.limiter.ceiling = most

    async def aclose(self) -> None:
        await self._clients.aclose()

    @contextlib.asynccontextmanager
    async def operation(
        self, request: Request, tracker: ProgressTracker
    ) -> AsyncIterator[Operation]:
        """One call, under its deadline."""
        deadline = asyncio.timeout(request.timeout)
        self._calls += 1
        keep_idle = False
        try:
            async with deadline:
                sources = SourceTable(self._clients, self.settings, request)
                yield Operation(request, tracker, sources, self._shared, self._hubs)
            keep_idle = True  # For a few seconds, in case another call follows.
        except RestartError as error:
            raise error.final from None
        except TimeoutError:
            if not deadline.expired():
                raise
            raise request.timed_out() from None
        finally:
            self._calls -= 1
            if not self._calls and not keep_idle:
                self._clients.close_idle()
