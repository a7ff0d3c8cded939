"""The driver's work: an actor on each node, told by the plan what to read and whom to ask.

Only orders and reports pass through the driver. Everything here runs on the I/O loop.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from aioresilient._cluster.spread import Spread, report_interval
from aioresilient._tasks.threads import STUCK_AFTER, stop_if_cancelled
from aioresilient.errors import TransferError, UnavailableError
from aioresilient.integrations.ray._connect import ray_threads
from aioresilient.integrations.ray._messages import Order, Phase, Report
from aioresilient.integrations.ray._node import Node

_TIME_TO_START = 60.0
_Actor: Any = ray.remote(Node)


class Round:
    """One order, on some nodes. Each ends with a final report or a failure, and maybe both."""

    def __init__(
        self, order: Order, nodes: Sequence[str], listen: Callable[[str, Report, Report], None]
    ) -> None:
        self.reports: dict[str, Report] = {}
        self.failures: dict[str, TransferError] = {}
        self._order = order
        self._nodes = nodes
        self._listen = listen
        self._spread = Spread(len(order.chunks()))
        self._actors: dict[str, Any] = {}
        self._unheard = set(nodes)
        self._unfinished = set(nodes)
        self._refusal: TransferError | None = None
        self._introductions = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        try:
            await ray_threads.run(self._start_actors)
            for node in self._nodes:
                self._spawn(self._attend(node))
            await self._over
        finally:
            self._over.cancel()
            try:
                await self._close_actors()
            finally:
                await ray_threads.finish(self._kill_actors)

    def _start_actors(self) -> None:
        order = ray.put(self._order)  # One copy for all, and no token in any task's arguments.
        for node in self._nodes:
            stop_if_cancelled()
            there = NodeAffinitySchedulingStrategy(node, soft=False)
            placed = _Actor.options(num_cpus=0, scheduling_strategy=there, enable_task_events=False)
            self._actors[node] = placed.remote(node, order)

    async def _close_actors(self) -> None:
        """Let those that have files open save their journals and give up their locks."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        closing = [
            actor.close.remote()
            for node, actor in self._actors.items()
            if node not in self.failures and not (node in self.reports and self.reports[node].idle)
        ]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STUCK_AFTER):
                await asyncio.gather(*closing, return_exceptions=True)

    def _kill_actors(self) -> None:
        for actor in list(self._actors.values()):
            ray.kill(actor)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._over.done():
            self._over.set_exception(error)

    async def _attend(self, node: str) -> None:
        """Follow a node to the end of the round, since one that has finished still serves."""
        interval, patience = report_interval(len(self._nodes)), self._order.stall_timeout
        limit, phase = max(patience, _TIME_TO_START), Phase.LOOKING
        while phase is not Phase.FOLLOWING and node not in self.failures:
            try:
                async with asyncio.timeout(limit + interval):
                    report = await self._actors[node].report.remote(phase, interval)
            except TimeoutError:
                self._drop(node, _lost(f"it did not answer for {limit:g} s"))
            except RayError as error:
                self._drop(node, _explain(error))
            else:
                limit, phase = patience, report.phase
                self._hear(node, report)
            self._direct()
        if node in self.failures:
            await ray_threads.run(ray.kill, self._actors[node])

    def _hear(self, node: str, report: Report) -> None:
        self._listen(node, report, self.reports.get(node, Report()))
        self.reports[node] = report
        now = time.monotonic()
        if report.phase is Phase.FAILED:
            assert report.error is not None
            self._drop(node, report.error)
            return
        if report.phase is not Phase.LOOKING:
            self._unheard.discard(node)
        if report.phase in (Phase.DONE, Phase.SPOILED, Phase.FOLLOWING):
            self._unfinished.discard(node)
        if node in self._spread:
            self._spread.report(node, report.held, now)
            # Twice as long, so that a neighbour that is to blame has been found out first.
            limit = 2 * self._order.stall_timeout
            if self._introductions and self._spread.starved_for(node, now) > limit:
                self._drop(node, _lost(f"nothing reached it from other nodes for {limit:g} s"))
        elif report.phase in (Phase.TRADING, Phase.SPOILED, Phase.DONE):
            self._spread.join(node, report.held, now)

    def _drop(self, node: str, error: TransferError) -> None:
        self.failures[node] = error
        self._unheard.discard(node)
        self._unfinished.discard(node)
        if node in self._spread:
            self._spread.leave(node, time.monotonic())

    def _direct(self) -> None:
        """Nothing is read from the origin before every node has said what it holds."""
        if self._unheard or self._over.done():
            return
        if not self._unfinished:
            self._over.set_result(None)
            return
        if self._refusal is not None and self._spread.stranded:
            raise self._refusal
        now = time.monotonic()
        if not self._introductions:
            self._spread.begin(now)
        for node, chunk in self._spread.reads(now):
            self._spawn(self._read(node, chunk))
        for node, peers in self._spread.introductions().items():
            self._introductions += 1
            actors = {peer: self._actors[peer] for peer in peers}
            self._spawn(_send(self._actors[node].meet.remote(self._introductions, peers, actors)))

    async def _read(self, node: str, chunk: int) -> None:
        try:
            outcome = await self._actors[node].read.remote(chunk)
        except RayTaskError as error:
            if node in self._spread:
                raise error.cause from None
            return
        except RayError:
            return  # The node has died, as its report will show.
        if node not in self._spread or outcome is False:
            return  # It has all chunks or has failed, as its report will show.
        if outcome is True:
            self._spread.read_done(chunk, time.monotonic())
        else:
            self._spread.read_failed(chunk)
            self._refusal = outcome
        self._direct()


async def _send(call: Any) -> None:
    with contextlib.suppress(RayError):  # A node's death shows in its report.
        await call


def _lost(what: str) -> UnavailableError:
    return UnavailableError(f"{what}; check that node and run again, which resumes")


def _explain(error: RayError) -> TransferError:
    if isinstance(error, RayTaskError) and not isinstance(error.cause, ImportError):
        explained = _lost(f"its actor raised {type(error.cause).__name__}")
    elif "ModuleNotFoundError" in str(error) or "ImportError" in str(error):
        explained = UnavailableError(
            "it cannot import aioresilient; install aioresilient[ray] on every node, "
            "or name it in the job's runtime_env"
        )
    else:
        explained = _lost("it died, or Ray ended its actor")
    explained.__cause__ = error
    return explained
