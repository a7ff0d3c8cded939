"""The one group: it runs a bounded number of tasks, none of which outlives its block.

The engine uses it as it is here, with asyncio's own cancellation. `anyio_group` gives users the
same class with anyio's, which the engine cannot afford: importing anyio takes a fifth as long as a
whole command on a warm cache.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Generator, Iterable
from types import TracebackType
from typing import Any, Generic, NoReturn, ParamSpec, Self, TypeVar

from aioresilient._retry.checks import check_count, name_of
from aioresilient._tasks.threads import wait_through_cancels

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

_MOST_ERRORS_NAMED = 5


class Handle(Generic[T]):
    """The outcome of a task. Await it inside the group's block, or call `result` after it."""

    __slots__ = ("_error", "_group", "_result", "_task")

    def __init__(self, group: "Group") -> None:
        self._group = group
        self._error: BaseException | None = None
        self._result: T
        self._task: asyncio.Future[None]

    def done(self) -> bool:
        """Whether the task has returned, failed or been cancelled."""
        return self._task.done()

    def result(self) -> T:
        """What the task returned. If it failed, this raises its error."""
        if not self.done():
            raise RuntimeError("The task is still running; await its handle, or leave the block.")
        if self._error is not None:
            raise self._error
        if not hasattr(self, "_result"):
            raise RuntimeError("The task was cancelled, so it has no result.")
        return self._result

    def __await__(self) -> Generator[Any, None, T]:
        return self._wait().__await__()

    async def _wait(self) -> T:
        if not self.done():
            await asyncio.wait([self._task])
        await self._group._checkpoint()  # If the group is ending, so is the one who waits in it.
        return self.result()


class Group:
    """Runs up to `limit` tasks at once. `open_group` makes one.

    The first failure, of a task or of the block, cancels the rest and is raised as it is.
    """

    _cancel_outranks_errors = True
    """The engine is cancelled only once, so a task's error must not take that cancel's place."""

    def __init__(self, *, limit: int) -> None:
        check_count("limit", limit)
        self._slots = asyncio.Semaphore(limit)
        self._tasks: set[asyncio.Future[None]] = set()
        self._errors: list[BaseException] = []
        self._idle: asyncio.Future[None] | None = None
        self._open = self._in_block = False
        self._stopping = self._block_cancelled = self._lost_a_task = False

    async def start(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]:
        """Wait for a free slot, then start `function(*args, **kwargs)` in a task."""
        check_function(function)
        await self._checkpoint()
        await self._slots.acquire()
        if not self._open:
            self._slots.release()
            raise RuntimeError("The group's block has ended, so it can start no task.")
        handle: Handle[T] = Handle(self)
        handle._task = self._spawn(handle, lambda: function(*args, **kwargs), name_of(function))
        handle._task.add_done_callback(self._on_done)
        self._tasks.add(handle._task)
        return handle

    def cancel(self) -> None:
        """Cancel the tasks and the rest of the block, which then ends without an error."""
        if self._stopping:
            return
        self._stopping = True
        self._cancel_tasks()
        if self._in_block:
            self._block_cancelled = True
            self._cancel_block()

    async def __aenter__(self) -> Self:
        self._open = self._in_block = True
        await self._enter_block()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self._in_block = False
        if error is not None and not isinstance(error, asyncio.CancelledError):
            self._errors.append(error)
        cancel = await self._exit_block(error)
        if error is not None or cancel is not None:
            self.cancel()
        cancel = await self._join() or cancel
        self._open = False
        if self._errors and not (cancel and self._cancel_outranks_errors):
            _raise_first(self._errors)
        if cancel is not None:
            raise cancel
        if self._lost_a_task:  # Or work that was not done would pass for a success.
            await self._checkpoint()
            raise RuntimeError(
                "A task was cancelled from outside its group, so the group's work is unfinished."
            )
        return True

    async def _run(self, handle: Handle[T], call: Callable[[], Awaitable[T]]) -> None:
        if self._stopping:
            return
        try:
            handle._result = await call()
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            handle._error = error
            self._errors.append(error)
            self.cancel()  # Now, before another task can start.

    def _on_done(self, task: asyncio.Future[None]) -> None:
        self._tasks.remove(task)
        if task.cancelled() and not self._stopping:
            self._lost_a_task = True
            self.cancel()
        self._slots.release()
        if not self._tasks and self._idle is not None and not self._idle.done():
            self._idle.set_result(None)

    async def _join(self) -> asyncio.CancelledError | None:
        """Wait for every task, through any cancels. Returns one that came."""
        cancel = None
        while self._tasks:
            self._idle = idle = asyncio.get_running_loop().create_future()
            try:
                await (idle if cancel is None else wait_through_cancels(idle))
            except asyncio.CancelledError as error:
                cancel = error
                self.cancel()
        return cancel

    # How a task starts and a cancel reaches it. These are all that `anyio_group` replaces.

    def _spawn(
        self, handle: Handle[T], call: Callable[[], Awaitable[T]], name: str
    ) -> asyncio.Future[None]:
        return asyncio.create_task(self._run(handle, call), name=name)

    async def _checkpoint(self) -> None:
        """asyncio delivers a cancel once, by itself."""

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _enter_block(self) -> None:
        host = asyncio.current_task()
        assert host is not None
        self._host, self._cancels_before = host, host.cancelling()

    def _cancel_block(self) -> None:
        self._host.cancel()

    async def _exit_block(self, error: BaseException | None) -> asyncio.CancelledError | None:
        """The cancel that has ended the block, unless it was the group's own."""
        cancel = error if isinstance(error, asyncio.CancelledError) else None
        if not self._block_cancelled:
            return cancel
        if cancel is None:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0)  # Ours may be still undelivered.
        if self._host.uncancel() > self._cancels_before:
            return cancel or asyncio.CancelledError()
        return None


async def map_bounded(
    function: Callable[[Item], Awaitable[T]], items: Iterable[Item], *, limit: int
) -> list[T]:
    """The public `map_bounded` for a finite input, with asyncio's cancellation.

    Each task takes one item after another, since a task for each small file costs 5% of its time.
    """
    listed = list(items)
    results: list[Any] = [None] * len(listed)
    remaining = enumerate(listed)

    async def take_items() -> None:
        for index, item in remaining:
            results[index] = await function(item)

    async with Group(limit=limit) as group:
        for _ in range(min(limit, len(listed))):
            await group.start(take_items)
    return results


def check_function(function: object) -> None:
    if not callable(function):
        raise TypeError(
            "A group makes the call once it has a slot, so pass the function itself, as in "
            f"`group.start(fetch, url)`, not a {type(function).__name__}."
        )


def _raise_first(errors: Iterable[BaseException]) -> NoReturn:
    # Tasks that await one future all fail with the same object. An exit outranks any error.
    distinct = {id(error): error for error in errors}.values()
    first, *later = sorted(distinct, key=lambda error: isinstance(error, Exception))
    if later:
        names = ", ".join(type(error).__name__ for error in later[:_MOST_ERRORS_NAMED])
        more = ", ..." if len(later) > _MOST_ERRORS_NAMED else ""
        note = f"{len(later)} more failed before the group had stopped: {names}{more}"
        vars(first)["__notes__"] = [*getattr(first, "__notes__", ()), note]  # Even if it is frozen.
    context = first.__context__
    try:
        raise first
    finally:
        # Raising it here made the error that ended the block its context, in place of its own.
        BaseException.__setattr__(first, "__context__", context)
