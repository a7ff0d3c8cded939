"""The parent's end of one worker process."""

import asyncio
import contextlib
import contextvars
import functools
import itertools
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aioresilient._model.failures import WorkerDiedError
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.process import all_transfers
from aioresilient._retry import Retry
from aioresilient._tasks.group import Group
from aioresilient._tasks.pools import disk_threads
from aioresilient._tasks.threads import STUCK_AFTER, shielded, wait_through_cancels
from aioresilient._workers import messages
from aioresilient._workers.channel import Channel
from aioresilient._workers.remote_retry import RemoteAttempts, stand_in_for
from aioresilient.errors import UnavailableError

IDLE_SECONDS = 3.0
SILENT_SECONDS = 30.0
"""A worker that has sent no heartbeat for so long is frozen, and is killed."""
_CHECK_EVERY = 0.25
_LOGGERS = ("aioresilient", "aioresilient.transfer")

# Terminals and schedulers signal every process of a job, and that is the parent's to handle.
_PROGRAM = """\
import signal, sys
for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2":
    signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = sys.argv[3:]
from aioresilient._workers.child import main
main(int(sys.argv[1]), int(sys.argv[2]))
"""


@dataclass(slots=True)
class _RunningCall:
    on_report: Callable[[messages.Report], None]
    ended: asyncio.Future[messages.CallEnded | None]
    """None if the worker has died."""
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    """The caller's variables, for its log handlers and retry callbacks."""


class WorkerProcess:
    def __init__(self, settings: Settings) -> None:
        self.started: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        """False if it could not be started."""
        self.alive = True
        self.load = 0.0
        self._settings = settings
        self._policy_with = functools.cache(self._changed_policy)
        self._channel: Channel
        self._process: subprocess.Popen[bytes]
        self._calls: dict[int, _RunningCall] = {}
        self._numbers = itertools.count()
        self._retries: dict[int, tuple[RemoteAttempts, asyncio.Task[None]]] = {}
        self._received = 0
        self._silent_for = self._idle_for = 0.0

    async def serve(self) -> None:
        """Start the process, and hear it until it has died, has been idle, or this is cancelled."""
        try:
            with contextlib.ExitStack() as sockets:
                ours, theirs = map(sockets.enter_context, socket.socketpair())
                self._process = await disk_threads.run(_spawn, theirs.fileno(), undo=_reap)
                theirs.close()
                try:
                    await self._converse(ours)
                finally:
                    self.alive = False
                    with contextlib.suppress(OSError):
                        ours.shutdown(socket.SHUT_RDWR)  # Also for the copies that forks hold.
                    await disk_threads.finish(_reap, self._process)
        except OSError:
            pass  # The caller goes on without it.
        finally:
            self.alive = False
            if not self.started.done():
                self.started.set_result(False)
            for call in self._calls.values():
                if not call.ended.done():
                    call.ended.set_result(None)

    async def transfer(
        self, request: Request, upload_to: str | None, on_report: Callable[[messages.Report], None]
    ) -> Any:
        """When this returns or is cancelled, the worker does nothing more for the call."""
        if not self.alive:
            raise _died()
        number = next(self._numbers)
        call = _RunningCall(on_report, asyncio.get_running_loop().create_future())
        self._calls[number] = call
        level = min(logging.getLogger(name).getEffectiveLevel() for name in _LOGGERS)
        self._channel.send(
            messages.StartCall(number, request, dict(os.environ), level or 1, upload_to)
        )
        try:
            ended = await shielded(call.ended)
        except asyncio.CancelledError:
            self._channel.send(messages.CancelCall(number))
            try:
                await wait_through_cancels(call.ended, limit=STUCK_AFTER + 1)
            finally:
                if not call.ended.done():
                    self._process.kill()
            raise
        finally:
            del self._calls[number]
        if ended is None:
            raise _died()
        if ended.failure is not None:
            raise ended.failure.restored()
        return ended.result

    def limit_connections(self, most: int) -> None:
        self._channel.send(messages.LimitConnections(most))

    async def _converse(self, sock: socket.socket) -> None:
        self._channel = channel = await Channel.over(sock.dup())
        policy = stand_in_for(self._settings.policy)
        channel.send(messages.Configure(replace(self._settings, policy=policy)))
        try:
            async with Group(limit=1) as group:
                await group.start(self._watch, group)
                async for message in channel:
                    self._receive(message)
                group.cancel()
        finally:
            channel.close()
            for _, task in self._retries.values():
                task.cancel()

    async def _watch(self, group: Group) -> None:
        """It counts its own checks and not the clock, which also runs while we are suspended."""
        while self._idle_for < IDLE_SECONDS and self._silent_for < SILENT_SECONDS:
            await asyncio.sleep(_CHECK_EVERY)
            self._silent_for += _CHECK_EVERY
            idle = self.started.done() and not self._calls
            self._idle_for = self._idle_for + _CHECK_EVERY if idle else 0.0
        self.alive = False
        group.cancel()

    def _receive(self, message: object) -> None:
        match message:
            case messages.Heartbeat(load, received):
                all_transfers.received += received - self._received
                self.load, self._received, self._silent_for = load, received, 0.0
                if not self.started.done():
                    self.started.set_result(True)
            case messages.Report(call) if call in self._calls:
                self._calls[call].context.run(self._calls[call].on_report, message)
            case messages.Log(call, record):
                logger = logging.getLogger(record.name)
                if logger.isEnabledFor(record.levelno):
                    self._context_of(call).run(logger.handle, record)
            case messages.CallEnded(call) if call in self._calls:
                self._idle_for = 0.0
                self._calls[call].ended.set_result(message)
            case messages.RetryOpened(retry, call):
                attempts = RemoteAttempts(message, self._channel.send)
                # In no caller's group: a transfer that is shared may outlive its first caller.
                work = attempts.run(self._policy_with(message.changes))
                task = asyncio.create_task(work, context=self._context_of(call))
                self._retries[retry] = attempts, task
            case messages.RetryAnswer(retry, value):
                self._retries[retry][0].answers.put_nowait(value)
            case messages.RetryClosed(retry):
                self._retries.pop(retry)[1].cancel()

    def _context_of(self, call: int) -> contextvars.Context:
        return self._calls[call].context.copy() if call in self._calls else contextvars.Context()

    def _changed_policy(self, changes: tuple[tuple[str, Any], ...]) -> Retry:
        return replace(self._settings.policy, **dict(changes))


def _died() -> WorkerDiedError:
    final = UnavailableError(
        "the worker process has died; check this machine's memory and limits, "
        "or set AIORESILIENT_WORKERS=0"
    )
    return WorkerDiedError("the worker process has died", final)


def _spawn(descriptor: int) -> "subprocess.Popen[bytes]":
    """Not `multiprocessing`, which imports the main module again, and refuses a daemonic parent."""
    package_home = str(Path(__file__).parents[2])
    paths = [*(path for path in sys.path if path and isinstance(path, str)), package_home]
    options = ["-P", "-X", f"utf8={sys.flags.utf8_mode}", "-c", _PROGRAM]
    return subprocess.Popen(
        [sys.executable, *options, str(descriptor), str(os.getpid()), *paths],
        pass_fds=[descriptor],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _reap(process: "subprocess.Popen[bytes]") -> None:
    """Its channel is closed, so it is saving its journals or has gone."""
    try:
        process.wait(0.8)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
