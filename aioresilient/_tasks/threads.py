"""Blocking calls in threads, such that none outlives its task.

`run_in_executor` and `anyio.to_thread` both return on a native cancel while the thread runs on, and
its late `pwrite` can land in another file that has reused the descriptor. They also join their
threads at exit, so one call that is stuck on a dead NFS mount hangs the interpreter.
"""

import asyncio
import contextlib
import contextvars
import math
import os
import threading
from collections import Counter
from collections.abc import Callable
from time import monotonic
from typing import Any, Generic, TypeVar, TypeVarTuple

from aioresilient._imports import imported
from aioresilient._tasks.caller import NOBODY, Caller, FairQueue, current_caller

T = TypeVar("T")
Args = TypeVarTuple("Args")

STUCK_AFTER = 5.0
"""Seconds for which a cancelled task waits for its call, before leaving it to the kernel."""
_GRACE = 0.1
"""Seconds for each further call, once that time is up."""
_SLOW_AFTER = 0.5
_IDLE_EXIT = 10.0
_current = threading.local()


def stop_if_cancelled() -> None:
    """Long blocking loops call this, so that a cancel need not wait for their end."""
    call = getattr(_current, "call", None)
    if call is not None:
        call.caller.in_threads[call] = monotonic()
        if not call.wanted:
            raise asyncio.CancelledError


def is_stuck(caller: Caller) -> bool:
    """Whether one of its blocking calls has shown no sign of life for `STUCK_AFTER`."""
    return monotonic() - min(caller.in_threads.copy().values(), default=math.inf) > STUCK_AFTER


class ThreadCall(Generic[T]):
    """A blocking call that has been handed to a thread."""

    __slots__ = ("_args", "_context", "_function", "_started", "caller", "future", "wanted")

    def __init__(self, function: Callable[..., T], args: tuple[Any, ...]) -> None:
        self._function = function
        self._args = args
        self._context = contextvars.copy_context()
        self._started = threading.Lock()
        """Taken by the thread that runs it, or by the task that withdraws it."""
        self.caller = current_caller.get()
        self.wanted = True
        self.future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def withdraw(self) -> bool:
        """Keep the call from starting. False if it has started already."""
        self.wanted = False
        return self._started.acquire(blocking=False) and self.future.cancel()

    def run(self) -> None:
        if not self._started.acquire(blocking=False):
            return
        _current.call = self
        self.caller.in_threads[self] = monotonic()
        try:
            outcome: Any = self._context.run(self._function, *self._args)
            deliver: Callable[[Any], None] = self.future.set_result
        except BaseException as error:
            outcome, deliver = error, self._fail
        _current.call = None
        del self.caller.in_threads[self]
        with contextlib.suppress(RuntimeError):  # The loop was closed meanwhile.
            self.future.get_loop().call_soon_threadsafe(deliver, outcome)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, StopIteration):  # A future refuses it, and would never be done.
            error = RuntimeError("the function raised StopIteration")
        self.future.set_exception(error)
        self.future.exception()  # A cancelled caller never reads it, which asyncio would log.


class ThreadPool:
    """Daemon threads for `limit` calls at once, started on demand, that leave when idle.

    Callers take turns. A slow call counts only against its own caller's limit, so a hung mount
    holds up nobody else: other threads take the place of those that are stuck.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._name = f"aioresilient-{name}"
        self._limit = limit
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._held: Counter[Caller] = Counter()
        self._calls: FairQueue[ThreadCall[Any]] = FairQueue(self._held.__getitem__)
        self._running: dict[ThreadCall[Any], float] = {}
        self._changed = threading.Condition(threading.Lock())
        self._threads = 0
        self._review_planned = False

    def start(self, function: Callable[[*Args], T], *args: *Args) -> ThreadCall[T]:
        """Queue a call. Await its future only through `asyncio.wait`, which does not cancel it."""
        if self._pid != os.getpid():
            self._reset()
        call = ThreadCall(function, args)
        with self._changed:
            self._calls.add(call.caller, call)
        self._wake_or_grow(call.caller)
        return call

    def _wake_or_grow(self, caller: Caller) -> None:
        with self._changed:
            self._changed.notify()
            backlog = len(self._calls) > self._threads - len(self._running)
            grow = backlog and self._threads - self._count_slow() < self._limit
            self._threads += grow
            backlog |= bool(self._calls) and len(self._running) >= self._limit
        if grow:
            self._add_thread()
        if backlog and caller is not NOBODY and not self._review_planned:
            self._review_planned = True  # On the I/O loop, which never closes.
            asyncio.get_running_loop().call_later(_SLOW_AFTER / 2, self._review, caller)

    def _review(self, caller: Caller) -> None:
        """No thread that is stuck can say so."""
        self._review_planned = False
        with contextlib.suppress(RuntimeError):
            self._wake_or_grow(caller)

    def _count_slow(self) -> int:
        began_before = monotonic() - _SLOW_AFTER
        # Outside the I/O loop, `limit` is a promise to the user, for all calls that are wanted.
        return sum(
            since < began_before and not (call.caller is NOBODY and call.wanted)
            for call, since in self._running.items()
        )

    def _can_start(self) -> bool:
        if not self._calls or len(self._running) < self._limit:
            return bool(self._calls)
        caller = self._calls.next_caller()
        within_own = caller is NOBODY or self._held[caller] < self._limit
        return within_own and len(self._running) - self._count_slow() < self._limit

    def _add_thread(self) -> None:
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # A container's limit on threads: those we have will do.
            with self._changed:
                self._threads -= 1
                if not self._threads:
                    self._calls = FairQueue(self._held.__getitem__)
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
                    await wait_unless_stuck(call.future)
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
            await wait_unless_stuck(self.start(undo, future.result()).future)

    async def finish(self, function: Callable[[*Args], T], *args: *Args) -> None:
        """Run clean-up, which no cancel may skip, and which must not hang on a stuck mount."""
        future = self.start(function, *args).future
        await wait_unless_stuck(future)
        if future.done():
            future.result()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(self._can_start, _IDLE_EXIT):
                    self._threads -= 1
                    return
                call = self._calls.pop()
                self._running[call] = monotonic()
                self._held[call.caller] += 1
            call.run()
            with self._changed:
                del self._running[call]
                self._held[call.caller] -= 1
                if not self._held[call.caller]:
                    del self._held[call.caller]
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


async def wait_unless_stuck(future: asyncio.Future[Any]) -> None:
    """Wait for a blocking call. All that a caller has stuck get `STUCK_AFTER` between them."""
    caller, now = current_caller.get(), monotonic()
    deadline = min(caller.overdue.values(), default=now + STUCK_AFTER)
    if caller is not NOBODY and future not in caller.overdue:  # Several may wait for one batch.
        caller.overdue[future] = now + STUCK_AFTER
        future.add_done_callback(caller.overdue.pop)
    await wait_through_cancels(future, max(deadline - now, min(_GRACE, STUCK_AFTER)))


async def wait_through_cancels(future: asyncio.Future[Any], limit: float | None = None) -> None:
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
        await wait_through_cancels(asyncio.gather(task, return_exceptions=True))
