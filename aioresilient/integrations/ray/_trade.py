"""A node's trade in chunks. Ray carries the calls, and the chunks in its object store."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any

from ray.exceptions import RayError

from aioresilient._cluster.chunks import length
from aioresilient._cluster.exchange import NEWS_INTERVAL, Exchange
from aioresilient.integrations.ray._messages import Report
from aioresilient.integrations.ray._origin import Origin
from aioresilient.integrations.ray._shelf import Load, Shelf

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
"""Starts a task whose failure is the node's."""

_LONGEST_POLL = 1.0


class Trade:
    def __init__(
        self, node: str, shelf: Shelf, origin: Origin, report: Report, spawn: Spawn
    ) -> None:
        self.shelf = shelf
        self._exchange = Exchange(node, len(shelf.chunks), 0)
        self._origin = origin
        self._report = report
        self._spawn = spawn
        self._actors: Mapping[str, Any] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._pulls: dict[int, asyncio.Task[None]] = {}
        self._gained = asyncio.Event()
        for chunk in range(len(shelf.chunks)):
            self._note(chunk)

    def meet(self, lanes: Sequence[str], actors: Mapping[str, Any]) -> None:
        self._actors = actors
        for lane in self._exchange.meet(lanes):
            self._pulls.pop(lane).cancel()
        for peer in self._watchers.keys() - actors.keys():
            self._watchers.pop(peer).cancel()
        for peer in actors.keys() - self._watchers.keys():
            self._watchers[peer] = self._spawn(self._watch(peer))
        self._ask()

    async def news(self, known: int) -> int:
        """What this node holds, as soon as that is more than `known`, or else after a while."""
        if self._exchange.held == known:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_POLL):
                    await self._gained.wait()
        return self._exchange.held

    async def until_complete(self) -> None:
        while not self._exchange.complete:
            await self._gained.wait()

    async def read_from_origin(self, chunk: int) -> None:
        gaps = self.shelf.lacking(chunk)
        if gaps and self.shelf.is_large(gaps[0].file):
            await self._origin.read_parts(gaps, partial(self._store, chunk))
        else:
            await self._store(chunk, await self._origin.read_batch(gaps))

    async def _watch(self, peer: str) -> None:
        known = 0
        while not self._exchange.complete:
            try:
                known = await self._actors[peer].news.remote(known)
            except RayError:  # The driver will send another neighbour if this one has died.
                await asyncio.sleep(_LONGEST_POLL)
            else:
                self._exchange.learn(peer, known)
                self._ask()
                await asyncio.sleep(NEWS_INTERVAL)

    def _ask(self) -> None:
        for lane, peer, chunk in self._exchange.requests(time.monotonic()):
            self._pulls[lane] = self._spawn(self._pull(lane, peer, chunk))

    async def _pull(self, lane: int, peer: str, chunk: int) -> None:
        try:
            array = await self._actors[peer].send.remote(chunk)
        except RayError:
            array = None
        if array is None:
            self._exchange.failed(lane)
        else:
            self._report.peer_bytes += array.nbytes
            await self._store(chunk, self.shelf.unpack(chunk, memoryview(array)))
            self._exchange.answered(lane, time.monotonic())
        self._ask()

    async def _store(self, chunk: int, load: Load) -> None:
        """A write is seen through even if its request is dropped."""

        async def store() -> None:
            await self.shelf.store(chunk, load)
            self._note(chunk)

        await asyncio.wait([self._spawn(store())])

    def _note(self, chunk: int) -> None:
        if not self._exchange.held >> chunk & 1 and not self.shelf.lacking(chunk):
            self._exchange.gain(chunk)
            self._report.held = self._exchange.held
            self._report.bytes_done += length(self.shelf.chunks[chunk])
            self._gained.set()
            self._gained = asyncio.Event()
