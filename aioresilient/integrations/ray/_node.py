"""The actor on each node. It lives for one round, and runs an engine of its own on Ray's loop."""

import asyncio
import contextlib
import os
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from aioresilient._engine.engine import Engine
from aioresilient._model.request import StrPath
from aioresilient._progress.counters import Counters
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._retry import is_transient_storage_error
from aioresilient._store.volume import disk_error
from aioresilient._tasks.pools import disk_threads
from aioresilient._tasks.threads import cancel_and_wait
from aioresilient.errors import DiskError, IntegrityError, TransferError
from aioresilient.integrations.ray._messages import Order, Phase, Report
from aioresilient.integrations.ray._origin import Origin
from aioresilient.integrations.ray._shelf import Shelf
from aioresilient.integrations.ray._site import Site
from aioresilient.integrations.ray._trade import Trade


class Node:
    """The driver calls `report`, `meet`, `read` and `close`; neighbours call `news` and `send`."""

    _site: Site
    _trade: Trade
    """Both are there by the time that the node reports `TRADING`, and so is called by anyone."""

    def __init__(self, node: str, order: Order) -> None:
        self._node = node
        self._order = order
        self._report = Report()
        self._tally = Counters()
        self._shelf: Shelf | None = None
        self._moved_on = asyncio.Event()
        self._introduction = 0
        self._life: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._outcome = Phase.LOOKING
        self._ended = asyncio.Event()
        self._clean_up = contextlib.AsyncExitStack()

    async def report(self, known: Phase, interval: float) -> Report:
        """As soon as the phase is not `known`, or after `interval`. The first call starts it."""
        self._life = self._life or asyncio.create_task(self._live())
        if self._report.phase is known:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._moved_on.wait()
        if self._life.done():
            self._life.result()
        return replace(
            self._report,
            files_done=len(self._order.sizes) - len(self._shelf.missing) if self._shelf else 0,
            retries=self._tally.retries,
            waiting=self._tally.waiting,
        )

    async def meet(self, number: int, lanes: Sequence[str], actors: Mapping[str, Any]) -> None:
        if number > self._introduction and not self._ended.is_set():  # Calls may overtake.
            self._introduction = number
            self._trade.meet(lanes, actors)

    async def read(self, chunk: int) -> bool | TransferError:
        """Read a chunk from the origin. False if this node is at its end, or else the refusal."""
        if self._ended.is_set():
            return False
        reading = asyncio.create_task(self._trade.read_from_origin(chunk))
        self._tasks.add(reading)
        await asyncio.wait([reading])
        self._tasks.discard(reading)
        if self._ended.is_set():
            return False
        try:
            reading.result()
        except TransferError as refusal:
            return refusal
        return True

    async def news(self, known: int) -> int:
        return await self._trade.news(known)

    async def send(self, chunk: int) -> Any:
        try:
            return await self._trade.shelf.load(chunk)
        except DiskError as error:
            self._fail(error)
            if self._life is not None and self._life.done():  # It only serves by now.
                self._sum_up()
            return None

    async def close(self) -> None:
        self._ended.set()
        if self._life is not None:
            await asyncio.wait([self._life])

    def _enter(self, phase: Phase) -> None:
        self._report.phase = phase
        self._moved_on.set()
        self._moved_on = asyncio.Event()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._ended.set()

    async def _live(self) -> None:
        """The outcome is reported only after the clean-up, since the actor may then be killed."""
        async with self._clean_up:
            self._spawn(self._work())
            await self._ended.wait()
            await asyncio.gather(*map(cancel_and_wait, list(self._tasks)))
        self._sum_up()

    def _sum_up(self) -> None:
        error = self._failure
        if error is None:
            self._enter(self._outcome)
            return
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(error, OSError):
            error = disk_error(error, self._site.layout.root, 0)
        if not isinstance(error, TransferError):
            raise error
        self._report.error = error
        self._report.passing = isinstance(cause, OSError) and is_transient_storage_error(cause)
        self._enter(Phase.FAILED)

    async def _work(self) -> None:
        order = self._order
        site = self._site = await self._open_site()
        self._report.path = site.path
        missing = await site.missing(order.sizes)
        writing = bool(missing or order.afresh or order.alone)
        if writing and (writer := await site.elect(order.name, self._node)) != self._node:
            self._report.writer = writer
            self._end(Phase.FOLLOWING)
            return
        self._clean_up.push_async_callback(disk_threads.finish, site.tidy)
        if order.afresh:
            await site.call(site.layout.start_afresh)
            missing = await site.missing(order.sizes)
        if writing:
            await site.call(site.layout.check_room, site.entries)
            await site.call(site.layout.open)
            missing = await site.bring_nearby(missing)
        origin = Origin(site, self._report, self._tally, order.place)
        await origin.fetch_alone(order.alone)
        if spoiled := await self._fill(origin, missing):
            self._report.error = spoiled
            self._enter(Phase.SPOILED)
            return
        if order.last:
            await site.conclude(order.sizes)
        self._end(Phase.DONE)

    def _end(self, outcome: Phase) -> None:
        self._outcome = outcome
        self._ended.set()

    async def _open_site(self) -> Site:
        order, engine = self._order, Engine(self._order.settings)
        to, cache_dir = map(self._own, (order.request.to, order.request.cache_dir))
        request = replace(order.request, to=to, cache_dir=cache_dir)
        self._clean_up.push_async_callback(engine.aclose)
        context = await self._clean_up.enter_async_context(
            engine.operation(request, ProgressTracker())
        )
        context.sources.hub.offline |= order.offline
        shown = os.fspath(to or cache_dir or "the Hugging Face cache")
        try:
            async with asyncio.timeout(order.stall_timeout):
                destination = await context.place(order.resolved)
        except TimeoutError:
            raise DiskError(f"{shown} does not answer; check its mount") from None
        return Site(context, destination, order.stall_timeout)

    def _own(self, place: StrPath | None) -> str | None:
        return None if place is None else os.fspath(place).replace("{node_id}", self._node)

    async def _fill(self, origin: Origin, missing: set[int]) -> IntegrityError | None:
        order = self._order
        shelf = self._shelf = Shelf(self._site, order.chunks(), missing)
        self._clean_up.push_async_callback(shelf.close)
        large = {file for file, size in order.sizes.items() if size > order.chunk_size}
        await shelf.claim(large, self._tally, partial(self._enter, Phase.WAITING), self._spawn)
        self._trade = Trade(self._node, shelf, origin, self._report, self._spawn)
        self._enter(Phase.TRADING)
        await shelf.publish_large()
        await self._trade.until_complete()
        return next(iter(shelf.spoiled.values()), None)
