"""The driver in one round: it tells each node what to read and whom to ask, and sees no chunk."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from time import monotonic

from aioresilient._cluster.coordinator import ORIGIN_READS, Coordinator, report_interval
from aioresilient._cluster.messages import NodeReport, NodeState, RemoteNode, RoundSpec, Runtime
from aioresilient._cluster.progress import ClusterTracker
from aioresilient._tasks.group import Group, map_bounded
from aioresilient._tasks.threads import STUCK_AFTER
from aioresilient.errors import TransferError, UnavailableError

_TIME_TO_START = 60.0


class Round:
    """Each node ends with a final report or a failure, and maybe both."""

    def __init__(self, spec: RoundSpec, nodes: Sequence[str], tracker: ClusterTracker) -> None:
        self.reports = {node: NodeReport() for node in nodes}
        self.failures: dict[str, TransferError] = {}
        self._spec = spec
        self._tracker = tracker
        self._coordinator = Coordinator(len(spec.chunks))
        self._remotes: Mapping[str, RemoteNode] = {}
        self._starting, self._unfinished = set(nodes), set(nodes)
        self._refusal: TransferError | None = None
        self._introductions = 0
        self._changed = asyncio.Event()
        self._tasks = Group(limit=8 * len(nodes) + ORIGIN_READS)

    async def run(self, runtime: Runtime) -> None:
        async with runtime.start(self._spec, list(self.reports)) as self._remotes:
            try:
                async with self._tasks:
                    for node in self.reports:
                        await self._tasks.start(self._run_node, node)
                        await self._tasks.start(self._poll, node)
                    while self._unfinished:
                        self._changed.clear()
                        # Nothing is read from the origin before all have said what they hold.
                        if not self._starting:
                            await self._dispatch()
                        await self._changed.wait()
                    self._tasks.cancel()
            finally:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(STUCK_AFTER):
                        close = partial(self._tell, method="close")
                        await map_bounded(close, self._unfinished, limit=len(self.reports))

    async def _dispatch(self) -> None:
        coordinator, now = self._coordinator, monotonic()
        if self._refusal is not None and coordinator.stranded:
            raise self._refusal
        if not self._introductions:
            coordinator.begin(now)
        for node, chunk in coordinator.reads(now):
            await self._tasks.start(self._read, node, chunk)
        for node, peers in coordinator.introductions().items():
            self._introductions += 1
            remotes = {peer: self._remotes[peer] for peer in peers}
            await self._tasks.start(self._tell, node, "meet", self._introductions, peers, remotes)

    async def _run_node(self, node: str) -> None:
        try:
            await self._remotes[node].call("run")
        except UnavailableError as error:
            self._drop(node, error)

    async def _poll(self, node: str) -> None:
        """To the end of the round, since a node that has finished still serves."""
        interval, stall_timeout = report_interval(len(self.reports)), self._spec.stall_timeout
        limit, remote = max(stall_timeout, _TIME_TO_START), self._remotes[node]
        while node not in self.failures:
            if (state := self.reports[node].state) is NodeState.FOLLOWING:
                return
            try:
                async with asyncio.timeout(limit + interval):
                    self._hear(node, await remote.call("report", state, interval))
            except TimeoutError:
                self._drop(node, node_lost(f"it did not answer for {limit:g} s"))
            except UnavailableError as error:
                self._drop(node, error)
            limit = stall_timeout
        await remote.kill()

    async def _read(self, node: str, chunk: int) -> None:
        outcome = await self._tell(node, "read", chunk)
        if not outcome or node not in self._coordinator:
            return  # It has all chunks or has failed, as its report will show.
        if isinstance(outcome, TransferError):
            self._coordinator.read_failed(chunk)
            self._refusal = outcome
        else:
            self._coordinator.read_done(chunk, monotonic())
        self._changed.set()

    async def _tell(self, node: str, method: str, *arguments: object) -> object:
        with contextlib.suppress(UnavailableError):  # A node's death shows in its report.
            return await self._remotes[node].call(method, *arguments)
        return None

    def _hear(self, node: str, report: NodeReport) -> None:
        coordinator, now = self._coordinator, monotonic()
        self._tracker.hear(node, report, self.reports[node])
        self.reports[node] = report
        self._changed.set()
        if report.state is NodeState.FAILED:
            assert report.error is not None
            self._drop(node, report.error)
        if report.state is NodeState.STARTING or node in self.failures:
            return
        self._starting.discard(node)
        if report.state >= NodeState.FOLLOWING:
            self._unfinished.discard(node)
        if report.state is NodeState.FOLLOWING:
            return
        if node not in coordinator:
            coordinator.join(node, report.held, now)
        waiting = report.progress.waiting is not None
        coordinator.report(node, report.held, now, wanted=report.wanted, waiting=waiting)
        # Twice as long, so that a neighbour that is to blame has been found out first.
        limit = 2 * self._spec.stall_timeout
        if self._introductions and coordinator.starved_for(node, now) > limit:
            self._drop(node, node_lost(f"nothing reached it from other nodes for {limit:g} s"))

    def _drop(self, node: str, error: TransferError) -> None:
        self.failures.setdefault(node, error)
        self._starting.discard(node)
        self._unfinished.discard(node)
        if node in self._coordinator:
            self._coordinator.leave(node, monotonic())
        self._changed.set()


def node_lost(what: str) -> UnavailableError:
    return UnavailableError(f"{what}; check that node and run again, which resumes")
