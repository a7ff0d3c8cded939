"""Blocking calls in threads, such that none outlives its task.

`run_in_executor` and `anyio.to_thread` both return on a native cancel while the thread runs on, and
its late `pwrite` can land in another file that has reused the descriptor. They also join their
threads at exit, so one call that is stuck on a dead NFS mount hangs the interpreter.
"""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar, TypeVarTuple

from aioresilient._imports import imported

T = TypeVar("T")
Args = TypeVarTuple("Args")

STUCK_AFTER = 5.0
"""Seconds for which a cancelled task waits for its call, before leaving it to the kernel."""
_IDLE_EXIT = 10.0
_current = threading.local()


def stop_if_cancelled() -> None:
    """Long blocking loops call this, so that a cancel need not wait for their end."""
    call = getattr(_current, "call", None)
    if call is not None and not call.wanted:
        raise asyncio.CancelledError


class ThreadCall(Generic[T]):
    """A blocking call that has been handed to a thread."""

    __slots__ = ("_args", "_context", "_function", "_ticket", "future", "wanted")

    def __init__(self, function: Callable[..., T], args: tuple[Any, ...]) -> None:
        self._function = function
        self._args = args
        self._context = contextvars.copy_context()
        self._ticket = threading.Lock()
        self.wanted = True
        self.future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def withdraw(self) -> bool:
        """Keep the call from starting. False if it has started already."""
        self.wanted = False
        return self._ticket.acquire(blocking=False) and self.future.cancel()

    def run(self) -> None:
        if not self._ticket.acquire(blocking=False):
            return
        _current.call = self
        try:
            outcome: Any = self._context.run(self._function, *self._args)
            deliver: Callable[[Any], None] = self.future.set_result
        except BaseException as error:
            outcome, deliver = error, self._fail
        _current.call = None
        with contextlib.suppress(RuntimeError):  # The loop was closed meanwhile.
            self.future.get_loop().call_soon_threadsafe(deliver, outcome)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, StopIteration):  # A future refuses it, and would never be done.
            error = RuntimeError("the function raised StopIteration")
        self.future.set_exception(error)
        self.future.exception()  # A cancelled caller never reads it, which asyncio would log.


class ThreadPool:
    """Up to `limit` daemon threads, started on demand, that leave when idle."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = f"aioresilient-{name}"
        self._limit = limit
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._calls: deque[ThreadCall[Any]] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._threads = 0
        self._idle = 0

    def start(self, function: Callable[[*Args], T], *args: *Args) -> ThreadCall[T]:
        """Queue a call. Await its future only through `asyncio.wait`, which does not cancel it."""
        if self._pid != os.getpid():
            self._reset()
        call = ThreadCall(function, args)
        with self._changed:
            self._calls.append(call)
            self._changed.notify()
            grow = len(self._calls) > self._idle and self._threads < self._limit
            self._threads += grow
        if grow:
            self._add_thread()
        return call

    def _add_thread(self) -> None:
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # A container's limit on threads: those we have will do.
            with self._changed:
                self._threads -= 1
                if not self._threads:
                    self._calls.clear()
                    raise

    async def run(
        self,
        function: Callable[[*Args], T],
        *args: *Args,
        undo: Callable[[T], object] | None = None,
    ) -> T:
        """Call `function` in a thread. A cancel takes effect once the call has returned.

        `undo` gets a result that a cancel kept from the caller, such as a descriptor to close.
        It runs in a thread, too.
        """
        call = self.start(function, *args)
        try:
            return await shielded(call.future)
        except asyncio.CancelledError:
            if not call.withdraw():
                with contextlib.suppress(asyncio.CancelledError):
                    await outwait(call.future)
                if undo is not None:
                    with contextlib.suppress(asyncio.CancelledError):
                        await self._undo(call.future, undo)
            raise

    async def _undo(self, future: asyncio.Future[T], undo: Callable[[T], object]) -> None:
        if not future.done():  # The call is stuck, and is left behind.
            future.add_done_callback(
                lambda _: future.exception() or self.start(undo, future.result())
            )
        elif future.exception() is None:
            await outwait(self.start(undo, future.result()).future)

    async def finish(self, function: Callable[[*Args], T], *args: *Args) -> None:
        """Run clean-up, which no cancel may skip, and which must not hang on a stuck mount."""
        future = self.start(function, *args).future
        await outwait(future)
        if future.done():
            future.result()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._idle += 1
                self._changed.wait_for(lambda: self._calls, _IDLE_EXIT)
                self._idle -= 1
                if not self._calls:
                    self._threads -= 1
                    return
                call = self._calls.popleft()
            call.run()
            del call  # Its buffers should not stay alive while this thread idles.


def ended(future: asyncio.Future[Any]) -> asyncio.Future[None]:
    """Done once `future` is, whatever its outcome. Cancelling this leaves that one alone."""
    woken: asyncio.Future[None] = future.get_loop().create_future()
    future.add_done_callback(lambda _: None if woken.done() else woken.set_result(None))
    return woken


async def shielded(future: asyncio.Future[T]) -> T:
    """Like `asyncio.shield`, which in Python 3.14 logs any error that follows a cancel."""
    await ended(future)
    return future.result()


async def outwait(future: asyncio.Future[Any], limit: float | None = STUCK_AFTER) -> None:
    """Wait for `future`, up to `limit` seconds, through any cancels; then raise one that came."""
    loop = asyncio.get_running_loop()
    deadline = None if limit is None else loop.time() + limit
    cancel = None
    # A cancelled anyio scope cancels again at every turn of the loop, so that this would spin.
    # No scope exists before anyio has loaded its backend.
    anyio = imported("anyio._backends._asyncio") and imported("anyio")
    with anyio.CancelScope(shield=True) if anyio else contextlib.nullcontext():
        while not future.done() and (deadline is None or loop.time() < deadline):
            try:
                left = None if deadline is None else deadline - loop.time()
                await asyncio.wait([future], timeout=left)
            except asyncio.CancelledError as error:
                cancel = error
    if cancel is not None:
        raise cancel


async def cancel_and_wait(task: asyncio.Task[Any]) -> None:
    """Cancel a task, and wait for its clean-up even if the caller is cancelled meanwhile."""
    if task.cancel():
        await outwait(asyncio.gather(task, return_exceptions=True), limit=None)
