"""Task groups that run a bounded number of tasks at once."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from aioresilient._retry.checks import check_count, name_of

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

_MOST_ERRORS_NAMED = 5


class Handle(Generic[T]):
    """The outcome of a task. Await it inside the group's block, or call `result` after it."""

    __slots__ = ("_ended", "_error", "_result")

    def __init__(self) -> None:
        self._ended = asyncio.Event()
        self._error: BaseException | None = None
        self._result: T

    def done(self) -> bool:
        """Whether the task has returned, failed or been cancelled."""
        return self._ended.is_set()

    def result(self) -> T:
        """What the task returned. If it failed, this raises its error."""
        if not self.done():
            raise RuntimeError("The task is still running; await its handle, or leave the block.")
        if isinstance(self._error, asyncio.CancelledError):
            raise RuntimeError("The task was cancelled, so it has no result.")
        if self._error is not None:
            raise self._error
        return self._result

    def __await__(self) -> Generator[Any, None, T]:
        return self._wait().__await__()

    async def _wait(self) -> T:
        await self._ended.wait()
        await checkpoint_if_cancelled()  # If the group is ending, so is the one who waits in it.
        return self.result()


class Group:
    """Runs up to `limit` tasks at once. `open_group` makes one."""

    def __init__(self, tasks: TaskGroup, limit: int) -> None:
        self._tasks = tasks
        self._slots = anyio.Semaphore(limit, fast_acquire=True)
        self._cancelled_on_purpose = False
        self._lost_a_task = False

    async def start(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Handle[T]:
        """Wait for a free slot, then start `function(*args, **kwargs)` in a task."""
        _check_function(function)
        handle: Handle[T] = Handle()
        await self._slots.acquire()
        try:
            self._tasks.start_soon(
                self._run, handle, lambda: function(*args, **kwargs), name=name_of(function)
            )
        except BaseException:
            self._slots.release()
            raise
        return handle

    def cancel(self) -> None:
        """Cancel the tasks and the rest of the block, which then ends without an error."""
        self._cancelled_on_purpose = True
        self._tasks.cancel_scope.cancel()

    async def _run(self, handle: Handle[T], call: Callable[[], Awaitable[T]]) -> None:
        try:
            await checkpoint_if_cancelled()  # anyio would let it run up to its first await.
            handle._result = await call()
        except BaseException as error:
            handle._error = error
            self._lost_a_task = True
            self._tasks.cancel_scope.cancel()  # Now, before the slot lets another task start.
            raise
        finally:
            handle._ended.set()
            self._slots.release()


@contextlib.asynccontextmanager
async def open_group(*, limit: int) -> AsyncIterator[Group]:
    """A group that runs up to `limit` tasks at once, none of which outlives the block.

    The first failure, of a task or of the block, cancels the rest, and is raised as it is, not in
    an `ExceptionGroup`. A note on it names any that followed.
    """
    check_count("limit", limit)
    try:
        async with anyio.create_task_group() as tasks:
            group = Group(tasks, limit)
            yield group
    except BaseExceptionGroup as failures:
        _raise_first(failures.exceptions)
    if group._lost_a_task and not group._cancelled_on_purpose:
        await checkpoint_if_cancelled()
        # anyio ends the group in silence, which would pass work that was not done for a success.
        raise RuntimeError(
            "A task was cancelled from outside its group, so the group's work is unfinished."
        )


async def map_bounded(
    function: Callable[[Item], Awaitable[T]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    limit: int,
) -> list[T]:
    """Await `function(item)` for each item, up to `limit` at once, and keep the items' order.

    It reads one item ahead of the free slots. Failures are as in `open_group`.
    """
    _check_function(function)
    results: list[Any] = []

    async def fill(index: int, item: Item) -> None:
        results[index] = await function(item)

    async with open_group(limit=limit) as group:

        async def start(item: Item) -> None:
            results.append(None)
            await group.start(fill, len(results) - 1, item)

        if isinstance(items, AsyncIterable):
            async for item in items:
                await start(item)
        else:
            for item in items:
                await start(item)
    return results


def _check_function(function: object) -> None:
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
        # Raising it here made the group of errors its context, in place of its own.
        BaseException.__setattr__(first, "__context__", context)
