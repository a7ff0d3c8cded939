"""One node in one round: the engine's transfer, with the cluster as its peers."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from logging.handlers import BufferingHandler
from time import monotonic

from aioresilient._cluster.chunks import LARGEST, length
from aioresilient._cluster.disk import unreadable
from aioresilient._cluster.election import elect_writer
from aioresilient._cluster.messages import NodeReport, NodeState, RemoteNode, RoundSpec
from aioresilient._cluster.neighbours import LONGEST_POLL, Neighbours
from aioresilient._cluster.origin import OriginReader
from aioresilient._cluster.store import ChunkStore
from aioresilient._cluster.whole_files import describe
from aioresilient._engine.engine import Engine
from aioresilient._engine.operation import Operation
from aioresilient._model.paths import printable
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._tasks.group import Group
from aioresilient._tasks.notifier import Notifier
from aioresilient.errors import DiskError, TransferError

_SLOWEST_DISK = 5e6  # Bytes a second. A step that shows no progress is given that much longer.
_TASKS = 32
_TICK = 0.05


class Node:
    """The driver calls `run`, `report`, `meet`, `read` and `close`; neighbours call the rest."""

    def __init__(self, node: str, spec: RoundSpec) -> None:
        self._id = node
        self._spec = spec
        own = {
            name: os.fspath(path).replace("{node_id}", node)
            for name in ("to", "cache_dir")
            if (path := getattr(spec.request, name)) is not None
        }
        self._request = replace(spec.request, **own)
        self._folder = own.get("to") or own.get("cache_dir", "the Hugging Face cache")
        self._report = NodeReport()
        self._outcome = NodeState.STARTING
        """It is reported only after the clean-up, since the node may then be killed."""
        self._tracker = ProgressTracker()
        self._warnings = BufferingHandler(sys.maxsize)  # For the driver to log.
        self._warnings.setLevel(logging.WARNING)
        self._tasks = Group(limit=_TASKS)
        self._ended, self._state_changed = asyncio.Event(), Notifier()
        self._writing = False
        self._store: ChunkStore | None = None
        self._introduction = 0

    async def run(self) -> None:
        """Once this has returned, the node only serves its neighbours."""
        logger, engine = logging.getLogger("aioresilient"), Engine(self._spec.settings)
        logger.addHandler(self._warnings)
        try:
            async with (
                contextlib.aclosing(engine),
                engine.operation(self._request, self._tracker) as operation,
                self._tasks,
            ):
                operation.sources.hub.offline |= self._spec.offline
                await self._tasks.start(self._watch)
                self._outcome = await self._transfer(operation)
                self._tasks.cancel()
        except TransferError as error:
            self._fail(error)
        finally:
            logger.removeHandler(self._warnings)
            self._ended.set()
            self._state_changed.notify()

    async def _transfer(self, operation: Operation) -> NodeState:
        spec, report = self._spec, self._report
        placement = await operation.place(*self._request.resolved or ())
        report.path = placement.result
        async with elect_writer(placement, spec.id, self._id) as writer:
            if writer != self._id:
                report.writer = writer
                return NodeState.FOLLOWING
            self._writing = True
            if spec.first and spec.request.fresh:
                await operation.destination(placement).start_afresh()
            operation.resuming = True
            if spec.request.partial:
                report.described = await describe(operation, placement, fetch=spec.fetch)
                return NodeState.DONE
            store = self._store = ChunkStore(spec.chunks, placement, spec.open_files)
            self._neighbours = Neighbours(self._id, store)
            self._origin = OriginReader(operation, spec, store)
            await self._tasks.start(self._neighbours.run)
            await operation.download(store)
        return NodeState.DONE

    def _fail(self, error: TransferError) -> None:
        self._outcome, self._report.error = NodeState.FAILED, error
        if store := self._store:
            self._report.retryable = store.has_lost_chunks
            if error in store.corrupt.values():
                self._outcome = NodeState.CORRUPT

    async def _watch(self) -> None:
        """Join the exchange when ready, and give up a hung disk: all others may be waiting."""
        sizes = [e.size or 0 for each in self._request.resolved or () for e in each.manifest.files]
        longest_step = 2 * max(sizes, default=0) / _SLOWEST_DISK + len(sizes) / 100
        before, since = None, monotonic()
        while True:
            await asyncio.sleep(_TICK)
            progress, store = self._tracker.snapshot(), self._store
            limit, excused = self._spec.stall_timeout, bool(progress.waiting)
            # The others need not wait while another process holds one of its files.
            if self._state is NodeState.STARTING and store and (store.ready or excused):
                self._report.state = NodeState.EXCHANGING
                self._state_changed.notify()
            if store and store.is_writing:
                limit += LARGEST / _SLOWEST_DISK
            elif self._writing and self._spec.fetch:  # It waits for the origin, and then hashes.
                limit += longest_step + progress.bytes_done / _SLOWEST_DISK
                excused |= bool(progress.active)
            elif self._writing:
                limit += longest_step
                excused |= bool(store and store.wanted & ~store.held)
            done = progress.bytes_done, progress.files_done
            if done != before or excused:
                before, since = done, monotonic()
            elif monotonic() - since > limit:
                hung = f"{printable(self._folder)}, or a local copy, has not answered"
                raise DiskError(f"{hung} for {limit:.0f} s; check the mounts")

    @property
    def _state(self) -> NodeState:
        return self._outcome if self._ended.is_set() else self._report.state

    async def report(self, known: NodeState, interval: float) -> NodeReport:
        """After `interval`, or as soon as its state is not the `known` one."""
        if self._state is known:
            await self._state_changed.wait(interval)
        return self._snapshot()

    def _snapshot(self) -> NodeReport:
        report, progress = replace(self._report, state=self._state), self._tracker.snapshot()
        records, self._warnings.buffer = self._warnings.buffer, []
        report.warnings = [record.getMessage() for record in records]
        if self._store:
            report.held, report.wanted = self._store.held, self._store.wanted
            report.peer_bytes = self._neighbours.received
            origin = self._origin.counters
            retries, waiting = progress.retries + origin.retries, progress.waiting or origin.waiting
            progress = replace(
                progress, retries=retries, waiting=waiting, bytes_by_source=dict(origin.fetched)
            )
        report.progress = replace(progress, active=())
        return report

    async def meet(
        self, number: int, peers: Sequence[str], remotes: Mapping[str, RemoteNode]
    ) -> None:
        if number > self._introduction and not self._ended.is_set():  # Calls may overtake.
            self._introduction = number
            self._neighbours.meet(peers, remotes)

    async def read(self, chunk: int) -> bool | TransferError:
        """Read a chunk from the origin. False if the node has ended first, or else the refusal."""

        async def read() -> bool | TransferError:
            try:
                await self._origin.read(chunk)
            except TransferError as refusal:
                return refusal
            return True

        try:
            return await (await self._tasks.start(read))
        except RuntimeError:  # The group has ended. If that was the read's fault, `run` says so.
            return False

    async def bitfield(self, known: int) -> int:
        """What this node holds, as soon as that is more than `known`, or else after a while."""
        assert self._store is not None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_POLL):
                while self._store.held == known:
                    await self._store.changed.wait()
        return self._store.held

    async def send(self, chunk: int) -> memoryview | None:
        assert self._store is not None
        limit = self._spec.stall_timeout + length(self._store.chunks[chunk]) / _SLOWEST_DISK
        try:
            async with asyncio.timeout(limit):
                return await self._store.load(chunk)
        except OSError as error:
            self._fail(unreadable(self._folder, error))
            self._tasks.cancel()
            return None

    async def close(self) -> None:
        """Save the journals and give up the locks."""
        self._tasks.cancel()
        await self._ended.wait()
