"""The private I/O loop: one thread per process, started on first use and again after a fork.

A task is cancelled once at most, however often its caller is, so its clean-up is never cut short.
The caller waits for that clean-up.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import math
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, Generic, TypeVar

from aioresilient._tasks.caller import Caller, current_caller
from aioresilient._tasks.threads import wait_through_cancels

T = TypeVar("T")

_EXIT_GRACE = 1.0
_SIGNAL_POLL = 0.25
"""A signal that lands in another thread, or just before a wait begins, does not end that wait."""


class _LoopThread:
    """This process's loop, and the work on it."""

    def __init__(self) -> None:
        self.starting = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None
        self._running: set[LoopTask[Any]] = set()
        self.exiting = False
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def start(self) -> asyncio.AbstractEventLoop:
        with self.starting:
            if self.loop is None:
                loop = _new_loop()
                self.thread = threading.Thread(
                    target=_serve, args=(loop,), name="aioresilient-loop", daemon=True
                )
                self.thread.start()
                self.loop = loop
                atexit.register(self._stop)
            return self.loop

    def add(self, work: "LoopTask[Any]") -> None:
        self._running.add(work)
        if self.exiting:
            self._wake_ups.put(None)

    def remove(self, work: "LoopTask[Any]") -> None:
        """On the loop. At exit, this blocks it for as long as there is no other work.

        uvloop crashes the process if a timer or a socket wakes it after the interpreter has gone.
        It cannot be stopped for good, since a later exit handler may still save a checkpoint.
        """
        self._running.discard(work)
        while self.exiting and all(each.ended.done() for each in list(self._running)):
            self._wake_ups.get()

    def _stop(self) -> None:
        """At exit, give unfinished work a moment to save its journals."""
        if self is not _loop_threads[-1]:
            return
        unfinished = list(self._running)
        for work in unfinished:
            work.cancel()
        concurrent.futures.wait([work.ended for work in unfinished], _EXIT_GRACE)
        self._running.difference_update(unfinished)
        self.exiting = True
        LoopTask(lambda: asyncio.sleep(0)).block(_EXIT_GRACE)  # Its end blocks the loop.


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that raises one of these hands it to its caller, but also stops the loop.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


def _new_loop() -> asyncio.AbstractEventLoop:
    # After the main thread's end, importing uvloop fails, and `_stop` may never be called.
    if threading.main_thread().is_alive():
        with contextlib.suppress(ImportError):
            import uvloop

            return uvloop.new_event_loop()
    return asyncio.new_event_loop()


# A child keeps what it inherited: closing that loop would unregister the parent's sockets, since
# both processes share one epoll instance.
_loop_threads = [_LoopThread()]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _loop_threads.append(_LoopThread()))


class LoopTask(Generic[T]):
    """A coroutine on the I/O loop, with the caller's context variables. Any thread may use it."""

    def __init__(self, factory: Callable[[], Awaitable[T]]) -> None:
        self._runs_on = _loop_threads[-1]
        self._loop = self._runs_on.start()
        self._task: asyncio.Task[T] | None = None
        self._cancelled = False
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        """Done once the work and its clean-up are over, whatever the outcome."""
        self.ended.set_running_or_notify_cancel()
        self._runs_on.add(self)
        self._loop.call_soon_threadsafe(self._begin, factory)

    def _begin(self, factory: Callable[[], Awaitable[T]]) -> None:
        async def run() -> T:
            current_caller.set(Caller())
            return await factory()

        self._task = self._loop.create_task(run())
        self._task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            task.exception()  # It is the caller's to read or to ignore, not asyncio's to log.
        self.ended.set_result(None)
        self._runs_on.remove(self)

    def cancel(self) -> None:
        if self._runs_on is _loop_threads[-1]:
            self._loop.call_soon_threadsafe(self._cancel_once)

    def _cancel_once(self) -> None:
        if self._task is not None and not self._cancelled:
            self._cancelled = True
            self._task.cancel()

    @property
    def cancelled(self) -> bool:
        return self._task is not None and self._task.cancelled()

    def result(self) -> T:
        """The outcome of work that has ended."""
        assert self._task is not None
        return self._task.result()

    def watch(self) -> asyncio.Future[None]:
        """A future on the caller's loop that is done when the work has ended."""
        self._prepare_to_wait()
        ended = asyncio.wrap_future(self.ended)
        if threading.current_thread() is threading.main_thread():
            _wake_until(ended)
        return ended

    def block(self, timeout: float | None = None) -> bool:
        """Wait in this thread, and say whether the work has ended."""
        self._prepare_to_wait()
        if threading.current_thread() is self._runs_on.thread:
            raise RuntimeError("a blocking call cannot be made on aioresilient's own I/O thread")
        return block_until(self.ended, timeout)

    def _prepare_to_wait(self) -> None:
        if self.ended.done():
            return
        if self._runs_on is not _loop_threads[-1]:
            raise RuntimeError("this work runs in the parent process; start it again in the child")
        if self._runs_on.exiting:  # It may have been given up.
            self._runs_on.add(self)

    async def owned(self, meanwhile: Callable[[], Awaitable[None]] | None = None) -> T:
        """Await the result. If the caller is cancelled, so is the work, and it is waited for."""
        try:
            await (self.watch() if meanwhile is None else meanwhile())
        except GeneratorExit:
            self.cancel()
            raise
        except BaseException:
            self.cancel()
            await wait_through_cancels(self.watch())
            raise
        return self.result()

    def owned_blocking(self, meanwhile: Callable[[], object] | None = None) -> T:
        """Block for the result. Ctrl-C cancels the work; a second one does not wait for it."""
        try:
            (meanwhile or self.block)()
        except BaseException:
            self.cancel()
            self.block()
            raise
        return self.result()


def block_until(future: concurrent.futures.Future[None], timeout: float | None = None) -> bool:
    """Wait in this thread, which Ctrl-C can still interrupt, and say whether `future` is done."""
    deadline = math.inf if timeout is None else monotonic() + timeout
    while not future.done() and (left := deadline - monotonic()) > 0:
        concurrent.futures.wait([future], min(left, _SIGNAL_POLL))
    return future.done()


def _wake_until(future: asyncio.Future[None]) -> None:
    """ipykernel's handler of an interrupt does not wake the loop that is to act on it."""
    if not future.done():
        future.get_loop().call_later(_SIGNAL_POLL, _wake_until, future)


async def run_on_engine(factory: Callable[[], Awaitable[T]]) -> T:
    return await LoopTask(factory).owned()


def run_blocking(factory: Callable[[], Awaitable[T]]) -> T:
    return LoopTask(factory).owned_blocking()
