"""The worker processes of one client."""

import asyncio
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from aioresilient._model import variables
from aioresilient._model.settings import DEFAULT_POLICY, Settings
from aioresilient._progress.log import logger
from aioresilient._tasks.loop import LoopTask
from aioresilient._tasks.threads import shielded, wait_through_cancels

if TYPE_CHECKING:
    from aioresilient._workers.process import WorkerProcess

_MOST_WORKERS = 16


class WorkerPool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._workers: list[WorkerProcess] = []
        self._serving: set[LoopTask[None]] = set()
        self._unusable = settings.transport is not None or not _can_run_python()

    @property
    def limit(self) -> int:
        """The most workers that a call may use now."""
        chosen = variables.workers()
        most = 0 if self._unusable else _MOST_WORKERS if chosen is None else chosen
        # One process has to see every byte to hold a rate.
        return min(most, 1 if self._settings.max_rate else self._settings.connections)

    @property
    def running(self) -> bool:
        return any(worker.alive and worker.started.done() for worker in self._workers)

    async def start(self, count: int) -> "list[WorkerProcess]":
        """`count` workers that are ready, or none if they cannot be started."""
        from aioresilient._workers.process import WorkerProcess

        self._workers = [worker for worker in self._workers if worker.alive]
        if len(self._workers) < count and not self._can_send_settings():
            self._unusable = True
        while len(self._workers) < count and not self._unusable:
            self._workers.append(worker := WorkerProcess(self._settings))
            self._serve(worker)
        chosen = self._workers[:count]
        if len(chosen) == count and all([await shielded(worker.started) for worker in chosen]):
            return chosen
        logger.info("No worker process could be started, so transfers stay in this one")
        self._unusable = True
        return []

    async def aclose(self) -> None:
        """A later call starts new workers."""
        self._workers = []
        for task in (tasks := list(self._serving)):
            task.cancel()
        await wait_through_cancels(asyncio.gather(*(task.watch() for task in tasks)))

    def _serve(self, worker: "WorkerProcess") -> None:
        """It outlives the call that has started it, and is cancelled when the program exits."""
        self._serving.add(task := LoopTask(worker.serve))
        task.ended.add_done_callback(lambda _: self._serving.discard(task))

    def _can_send_settings(self) -> bool:
        """A bucket's options may hold a function, such as a provider of credentials."""
        import pickle

        try:
            pickle.dumps(replace(self._settings, policy=DEFAULT_POLICY))
        except Exception:
            return False
        return not any(
            callable(v) for each in self._settings.buckets.values() for v in each.values()
        )


def _can_run_python() -> bool:
    """In a frozen program, or one that embeds Python, the executable is that program."""
    name = os.path.basename(sys.executable or "").lower()
    return name.startswith(("python", "pypy")) and not getattr(sys, "frozen", False)
