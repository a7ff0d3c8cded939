"""A worker process: it runs its parent's calls on its own engine, and ends with the parent."""

import asyncio
import contextlib
import logging
import os
import socket
import threading
import time
from contextvars import ContextVar

from aioresilient._engine.engine import Engine
from aioresilient._progress.process import all_transfers
from aioresilient._retry import progress
from aioresilient._tasks.group import Group
from aioresilient._tasks.loop import LoopTask, run_blocking
from aioresilient._workers.channel import Channel
from aioresilient._workers.machine import ThreadLoad
from aioresilient._workers.messages import (
    CallEnded,
    CancelCall,
    Configure,
    Failure,
    Heartbeat,
    LimitConnections,
    Log,
    RetryStep,
    StartCall,
)
from aioresilient._workers.relay import RecordingTracker
from aioresilient._workers.remote_retry import WorkerRetries

_REPORT_EVERY = 0.05
_LOAD_WINDOW = 10
"""In reports."""
_EXIT_GRACE = 1.0

_current_call: ContextVar[int] = ContextVar("aioresilient.call", default=-1)


def main(descriptor: int, parent: int) -> None:
    threading.Thread(target=_exit_after, args=[parent], daemon=True).start()
    run_blocking(lambda: _serve(socket.socket(fileno=descriptor)))
    os._exit(0)  # Nothing is left to flush, and the parent may be waiting.


def _exit_after(parent: int) -> None:
    """The channel's end is the usual sign, but a fork of the parent may hold that open."""
    while os.getppid() == parent:
        time.sleep(0.2)
    time.sleep(_EXIT_GRACE)
    os._exit(1)


async def _serve(sock: socket.socket) -> None:
    channel = await Channel.over(sock)
    messages = aiter(channel)
    if isinstance(first := await anext(messages, None), Configure):
        worker = _Worker(channel, first)
        async with Group(limit=1) as group:
            await group.start(worker.report_forever)
            async for message in messages:
                worker.receive(message)
            group.cancel()
        await worker.cancel_calls()  # The parent has gone, and each call saves its journals.


class _Worker(logging.Handler):
    def __init__(self, channel: Channel, configure: Configure) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()
        self._channel = channel
        self._engine = Engine(configure.settings)
        self._retries = WorkerRetries(configure.settings.policy, channel.send, _current_call.get)
        self._trackers: dict[int, RecordingTracker] = {}
        self._calls: dict[int, LoopTask[object]] = {}
        self._load = 0.0
        progress.delegate = self._retries
        logging.getLogger("aioresilient").addHandler(self)

    def receive(self, message: object) -> None:
        match message:
            case RetryStep():
                self._retries.receive(message)
            case StartCall(call):
                self._trackers[call] = RecordingTracker()
                self._calls[call] = task = LoopTask(lambda: self._run(message))
                task.ended.add_done_callback(lambda _: self._end(call))
            case CancelCall(call) if call in self._calls:
                self._calls[call].cancel()
            case LimitConnections(most):
                self._engine.limit_connections(most)

    async def report_forever(self) -> None:
        meter = ThreadLoad()
        while True:
            for _ in range(_LOAD_WINDOW):
                self._heartbeat()
                for call, tracker in self._trackers.items():
                    self._channel.send(tracker.report(call))
                await asyncio.sleep(_REPORT_EVERY)
            self._load = meter.read()

    def _heartbeat(self) -> None:
        self._channel.send(Heartbeat(self._load, all_transfers.received))

    async def cancel_calls(self) -> None:
        for task in self._calls.values():
            task.cancel()
        await asyncio.gather(*(task.watch() for task in self._calls.values()))

    async def _run(self, start: StartCall) -> object:
        _current_call.set(start.call)
        _adopt(start.environment)
        logging.getLogger("aioresilient").setLevel(start.log_level)
        request, tracker = start.request, self._trackers[start.call]
        if start.upload_to is not None:
            return await self._engine.upload(request, tracker, start.upload_to)
        return await self._engine.download(request, tracker)

    def _end(self, call: int) -> None:
        task = self._calls.pop(call)
        self._channel.send(self._trackers.pop(call).report(call))
        self._heartbeat()
        try:
            self._channel.send(CallEnded(call, [] if task.cancelled else task.result(), None))
        except Exception as error:
            self._channel.send(CallEnded(call, [], Failure.of(error)))

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args, record.exc_info = self.format(record), None, None
        message = Log(_current_call.get(), record)
        if threading.current_thread() is self._thread:
            self._channel.send(message)
        else:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                self._loop.call_soon_threadsafe(self._channel.send, message)


def _adopt(environment: dict[str, str]) -> None:
    """A call reads its variables when it starts, and the parent's may have changed since."""
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment.items() - os.environ.items())
