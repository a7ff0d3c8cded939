"""Where a transfer runs: in this process, in one worker process, or in several.

A call starts here. It moves to a worker if another thread starves it of the GIL, or if it is large
enough to disturb the program. From then on all of the client's calls run there, so that they still
share its limits and its transfers. A call that fills one core, while others are idle, is spread
over more workers.

To move a call is to cancel it and start it again. It resumes from its journals, and is handed its
listings, so little is fetched twice. An upload would lose the parts that are on their way, and on
some stores its whole files, so it moves only before it begins.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from aioresilient._imports import imported
from aioresilient._model.events import Event, FileFinished, FilesListed, SourcesResolved
from aioresilient._model.failures import WorkerDiedError
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._model.urls import is_local
from aioresilient._progress.mirrors import warn_of_idle_mirrors
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._requests.restart import Restart
from aioresilient._retry import as_outer
from aioresilient._tasks.group import Group, map_bounded
from aioresilient._tasks.pools import disk_threads
from aioresilient._workers import machine, shards
from aioresilient._workers.pool import WorkerPool

if TYPE_CHECKING:
    from aioresilient._engine.engine import Engine
    from aioresilient._model.entry import Entry
    from aioresilient._model.resolved import Resolved
    from aioresilient._workers.process import WorkerProcess

T = TypeVar("T")

LARGE = 512 << 20
"""Bytes left to fetch, from which the start of a worker, a fifth of a second, matters little."""
FULL_LOAD = 0.85
_CORES_PER_WORKER = 2
"""One receives, and one hashes and writes."""
_CHECK_EVERY = 0.05
SCALE_EVERY = 1.0
WORTH_SCALING = 3.0
"""Seconds that a call must have left."""


class Supervisor:
    """It is valid in the process that made it."""

    def __init__(self, settings: Settings, *, own_process: bool = False) -> None:
        """With `own_process`, as on the command line, no other program needs this interpreter."""
        self.settings = settings
        self.own_process = own_process
        self.pool = WorkerPool(settings)
        self._engine: Engine | None = None
        self._calls = 0

    @property
    def engine(self) -> "Engine":
        """This process's own. A starved process would take a second to import it."""
        if self._engine is None:
            from aioresilient._engine.engine import Engine

            self._engine = Engine(self.settings)
        return self._engine

    async def download(self, request: Request, tracker: ProgressTracker) -> list[Path]:
        with warn_of_idle_mirrors(request, tracker):
            if not self._may_use_workers():
                return await self.engine.download(request, tracker)
            async with self._movable(request, tracker) as call:
                return await call.download()

    async def upload(self, request: Request, tracker: ProgressTracker, url: str) -> Manifest:
        if not self._may_use_workers():
            return await self.engine.upload(request, tracker, url)
        async with self._movable(request, tracker) as call:
            return await call.upload(url)

    async def aclose(self) -> None:
        await self.pool.aclose()
        if self._engine is not None:
            await self._engine.aclose()

    @contextlib.asynccontextmanager
    async def _movable(
        self, request: Request, tracker: ProgressTracker
    ) -> "AsyncIterator[_MovableCall]":
        self._calls += 1
        try:
            yield _MovableCall(self, request, tracker)
        finally:
            self._calls -= 1
            # At exit, an idle worker would keep the I/O loop awake, which crashes the process.
            if not (self._calls or threading.main_thread().is_alive()):
                await self.pool.aclose()

    def _may_use_workers(self) -> bool:
        breaker = self.settings.policy.breaker  # Only here can its one probe be kept apart.
        return bool(self.pool.limit) and (breaker is None or breaker.state == "closed")


class _MovableCall:
    def __init__(self, supervisor: Supervisor, request: Request, tracker: ProgressTracker) -> None:
        self._supervisor = supervisor
        self._pool = supervisor.pool
        self._request = request
        self._tracker = tracker
        self._deadline = None if request.timeout is None else monotonic() + request.timeout
        self._resolved: tuple[Resolved, ...] | None = None
        self._finished: set[tuple[str, ...]] = set()
        self._without_digest: set[tuple[str, ...]] = set()
        """Those of them that a worker would otherwise request again."""
        self._count = 1
        """How many workers to use."""
        tracker.listeners.append(self._note)

    async def download(self) -> list[Path]:
        supervisor = self._supervisor
        if not (self._should_leave() and await self._pool.start(1)):
            here = supervisor.engine.download
            paths = await _until(self._wait_to_leave, lambda: here(self._request, self._tracker))
            if paths is not None:
                return paths
        return await self._outliving_workers(self._run_in_workers)

    async def upload(self, url: str) -> Manifest:
        supervisor, tracker = self._supervisor, self._tracker
        if not (leave := self._should_leave()):
            self._resolved = tuple(await supervisor.engine.resolve(self._request, tracker))
            leave = self._resolved[0].manifest.size >= LARGE or self._should_leave()

        async def attempt() -> Manifest:
            if leave and (workers := await self._pool.start(1)):
                manifest: Manifest = await self._run_in(workers[0], self._rest(), tracker.emit, url)
                return manifest
            return await supervisor.engine.upload(self._rest(), tracker, url)

        return await self._outliving_workers(attempt)

    async def _outliving_workers(self, attempt: Callable[[], Awaitable[T]]) -> T:
        policy, counters = as_outer(self._supervisor.settings.policy), self._tracker.general
        restart = Restart(policy, (WorkerDiedError,), counters, "the transfer")
        # The worker keeps the deadline. This is for one that is frozen, or keeps dying.
        last_resort = None if self._deadline is None else self._time_left() + 0.5
        try:
            async with asyncio.timeout(last_resort):
                return await restart.run(attempt)
        except TimeoutError:
            if self._deadline is None or self._time_left() > 0.01:
                raise
            raise self._request.timed_out() from None

    async def _run_in_workers(self) -> list[Path]:
        while workers := await self._pool.start(self._count):
            for worker in workers:
                worker.limit_connections(self._supervisor.settings.connections // len(workers))
            work = self._run_whole if len(workers) == 1 else self._run_shards
            paths = await _until(lambda: self._wait_to_scale(workers), lambda: work(workers))  # noqa: B023
            if paths is not None and len(workers) == 1:
                return paths
            if paths is not None:
                self._count = 1  # For the other files, and to make the destination whole.
        return await self._supervisor.engine.download(self._rest(), self._tracker)

    async def _run_whole(self, workers: "list[WorkerProcess]") -> list[Path]:
        paths: list[Path] = await self._run_in(workers[0], self._rest(), self._tracker.emit)
        return paths

    async def _run_shards(self, workers: "list[WorkerProcess]") -> list[Path]:
        assert self._resolved is not None
        parts = shards.split(self._resolved, self._shardable(), len(workers))

        def emit(event: Event) -> None:
            if not isinstance(event, FilesListed | SourcesResolved):  # Those are of one shard.
                self._tracker.emit(event)

        async def run(shard: int) -> None:
            request = replace(
                self._rest(), resolved=tuple(parts[shard]), partial=True, delete=False
            )
            await self._run_in(workers[shard], request, emit)

        await map_bounded(run, (n for n, part in enumerate(parts) if part), limit=len(workers))
        return []

    async def _run_in(
        self,
        worker: "WorkerProcess",
        request: Request,
        emit: Callable[[Event], None],
        upload_to: str | None = None,
    ) -> Any:
        from aioresilient._workers.relay import Replay

        if imported("google.colab") and request.token is None:  # Only its kernel has its secrets.
            from aioresilient._sources.hub_env import find_token

            token = await disk_threads.run(find_token, self._supervisor.settings.token)
            request = replace(request, token=token or False)
        replay = Replay(self._tracker, emit)
        try:
            return await worker.transfer(_plain(request), upload_to, replay.apply)
        finally:
            replay.close()

    # When to move.

    def _should_leave(self) -> bool:
        # A checksum list may be a pipe, which only this process can read.
        checksums = None if self._resolved else self._request.checksums
        if self._supervisor.own_process or (checksums and is_local(os.fspath(checksums))):
            return False
        return (
            self._pool.running or self._tracker.bytes_in_flight() >= LARGE or machine.is_starved()
        )

    async def _wait_to_leave(self) -> None:
        """The call goes on here while its workers start."""
        meter, scale_at = machine.ThreadLoad(), monotonic() + SCALE_EVERY
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            if not self._pool.limit or not self._tracker.is_resumable():
                continue
            count = int(self._should_leave())
            if not count and monotonic() >= scale_at:
                scale_at = monotonic() + SCALE_EVERY
                count = await self._more_workers([meter.read()])
            if count and await self._pool.start(count) and self._tracker.is_resumable():
                self._count = count
                return

    async def _wait_to_scale(self, workers: "list[WorkerProcess]") -> None:
        while True:
            await asyncio.sleep(SCALE_EVERY)
            count = await self._more_workers([worker.load for worker in workers])
            if count and await self._pool.start(count) and self._tracker.is_resumable():
                self._count = count
                return

    async def _more_workers(self, loads: list[float]) -> int:
        """How many to go on with, if all are at their limit and more would help. Or else 0."""
        # `fresh` would drop what the shards have brought, and one shard's failure ends the others.
        if min(loads) < FULL_LOAD or self._request.fresh or self._request.keep_going:
            return 0
        now = len(loads)
        most = min(2 * now, self._pool.limit, len(self._shardable()))
        if most <= now or (self._tracker.snapshot().time_left or 0) < WORTH_SCALING:
            return 0
        allowed = await disk_threads.run(machine.allowed_cores) / _CORES_PER_WORKER
        spare = await disk_threads.run(machine.idle_cores) / _CORES_PER_WORKER
        count = int(min(most, allowed, now + spare))
        return count if count > now else 0

    # What is left to do.

    def _note(self, event: Event) -> None:
        if isinstance(event, FileFinished):
            self._finished.add(event.entry.urls)
            if event.entry.digest is None:
                self._without_digest.add(event.entry.urls)
        elif isinstance(event, SourcesResolved):
            self._resolved = event.sources

    def _shardable(self) -> "list[Entry]":
        return shards.shardable(self._resolved or (), self._finished)

    def _rest(self) -> Request:
        timeout = None if self._deadline is None else self._time_left()
        # With `keep_going`, the sources that could not be resolved would be forgotten.
        resolved = None if self._request.keep_going else self._resolved
        resuming = bool(self._finished)
        finished = frozenset(self._without_digest)
        return replace(
            self._request, resolved=resolved, timeout=timeout, resuming=resuming, finished=finished
        )

    def _time_left(self) -> float:
        assert self._deadline is not None
        return max(self._deadline - monotonic(), 0.001)


async def _until(
    watch: Callable[[], Awaitable[None]], work: Callable[[], Awaitable[T]]
) -> T | None:
    """The result of `work`, or None if `watch` has returned first, and `work` was cancelled."""
    result = None

    async def interrupt() -> None:
        await watch()
        group.cancel()

    async with Group(limit=1) as group:
        await group.start(interrupt)
        result = await work()
        group.cancel()
    return result


def _plain(request: Request) -> Request:
    """With `Path` for the caller's own path classes, which a worker may be unable to import."""

    def plain(path: T) -> T | Path:
        return Path(path) if isinstance(path, os.PathLike) else path

    return replace(
        request,
        sources=tuple(s if isinstance(s, Manifest) else plain(s) for s in request.sources),
        mirrors=tuple(map(plain, request.mirrors)),
        to=request.to and os.fspath(request.to),
        checksums=plain(request.checksums),
        cache_dir=plain(request.cache_dir),
    )
