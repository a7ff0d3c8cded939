"""An engine and its running calls, for use from any thread, and again after a fork."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from aioresilient._api.call import Call, Reporter
from aioresilient._api.ignored import warn_of_ignored_options
from aioresilient._api.options import Listener
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import SOURCE_KINDS, Request, SourceKind
from aioresilient._model.settings import Settings
from aioresilient._progress.process import all_transfers
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._tasks.loop import LoopTask
from aioresilient._workers.supervisor import Supervisor

if TYPE_CHECKING:
    from aioresilient._model.changes import Changes
    from aioresilient._model.resolved import Resolved

T = TypeVar("T")


class _ProcessState:
    """One process's part of a runner."""

    def __init__(self, settings: Settings) -> None:
        self.supervisor = Supervisor(settings)
        self.running: set[LoopTask[Any]] = set()

    async def close(self) -> None:
        unfinished = list(self.running)
        for work in unfinished:
            work.cancel()
        if unfinished:
            await asyncio.wait([work.watch() for work in unfinished])
        await self.supervisor.aclose()


class EngineRunner:
    """What every face holds. One that is dropped closes itself once its last call has ended."""

    def __init__(
        self, settings: Settings, source_kinds: tuple[SourceKind, ...] = SOURCE_KINDS
    ) -> None:
        self.settings = settings
        self.source_kinds = source_kinds
        # A child keeps its parent's state untouched: their sockets are the same ones.
        self._states: dict[int, _ProcessState] = {}
        self._closed = False
        self._finalizer = weakref.finalize(self, _start_closing, self._states)
        self._finalizer.atexit = False

    def download(self, request: Request, progress: Listener = None) -> Call[list[Path]]:
        return self._start(Supervisor.download, request, progress, "get")

    def resolve(self, request: Request, progress: Listener = None) -> "Call[list[Resolved]]":
        return self._start(
            lambda supervisor, *args: supervisor.engine.resolve(*args), request, progress, "lock"
        )

    def upload(self, request: Request, url: str, progress: Listener = None) -> Call[Manifest]:
        return self._start(partial(Supervisor.upload, url=url), request, progress, "put")

    def check(self, request: Request, lock: Manifest, progress: Listener) -> "Call[Changes]":
        return self._start(
            lambda supervisor, *args: supervisor.engine.check(*args, lock),
            request,
            progress,
            "lock",
        )

    def _start(
        self,
        method: Callable[[Supervisor, Request, ProgressTracker], Awaitable[T]],
        request: Request,
        progress: Listener,
        command: str,
    ) -> Call[T]:
        self.check_open()
        request = replace(request, source_kinds=self.source_kinds)
        warn_of_ignored_options(request, self.settings, command)
        tracker = ProgressTracker()
        reporter = Reporter(progress, tracker)
        pid = os.getpid()
        state = self._states.get(pid) or self._states.setdefault(pid, _ProcessState(self.settings))

        async def run() -> T:
            if self._closed:  # Meanwhile, so that the closing may have missed this call.
                raise asyncio.CancelledError
            with contextlib.nullcontext() if command == "lock" else all_transfers.report(tracker):
                return await method(state.supervisor, request, tracker)

        work = LoopTask(run)
        state.running.add(work)
        work.ended.add_done_callback(lambda _: state.running.discard(work))
        if self._closed:
            work.cancel()
        return Call(work, tracker, reporter)

    def check_open(self) -> None:
        if self._closed:
            raise RuntimeError("this client has been closed; make a new one")

    def close(self) -> LoopTask[None] | None:
        """Start cancelling its calls and closing its connections. None if it was never used."""
        self._closed = True
        self._finalizer.detach()
        return _start_closing(self._states)


def _start_closing(states: dict[int, _ProcessState]) -> LoopTask[None] | None:
    state = states.get(os.getpid())
    return None if state is None else LoopTask(state.close)
