"""The group as users get it: with anyio's cancellation, so that shielded clean-up is respected."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from aioresilient._tasks.group import Group, Handle, check_function

T = TypeVar("T")
Item = TypeVar("Item")


class AnyioGroup(Group):
    """Its block and tasks are an anyio task group's, so the caller's cancel scopes hold in them."""

    _cancel_outranks_errors = False

    def _spawn(
        self, handle: Handle[T], call: Callable[[], Awaitable[T]], name: str
    ) -> asyncio.Future[None]:
        ended = asyncio.get_running_loop().create_future()  # anyio does not hand out the task.

        async def run() -> None:
            try:
                await checkpoint_if_cancelled()  # anyio would let it run up to its first await.
                await self._run(handle, call)
                ended.set_result(None)
            finally:
                ended.cancel()

        self._anyio.start_soon(run, name=name)
        return ended

    async def _checkpoint(self) -> None:
        await checkpoint_if_cancelled()

    def _cancel_tasks(self) -> None:
        if self._open:
            self._anyio.cancel_scope.cancel()

    async def _enter_block(self) -> None:
        self._anyio = await anyio.create_task_group().__aenter__()

    def _cancel_block(self) -> None:
        """It is in the scope of the tasks."""

    async def _exit_block(self, error: BaseException | None) -> asyncio.CancelledError | None:
        if error is not None:
            self.cancel()
        cancel = error if isinstance(error, asyncio.CancelledError) else None
        try:
            own = await self._anyio.__aexit__(type(cancel) if cancel else None, cancel, None)
        except asyncio.CancelledError as later:
            return later
        finally:
            for ended in self._tasks:  # Any that was cancelled before its first step.
                ended.cancel()
        return None if own else cancel


def open_group(*, limit: int) -> "AbstractAsyncContextManager[Group, None]":
    """A group that runs up to `limit` tasks at once, none of which outlives the block.

    The first failure, of a task or of the block, cancels the rest, and is raised as it is, not in
    an `ExceptionGroup`. A note on it names any that followed.
    """
    # It swallows only its own cancel, which type checkers need not allow for.
    return AnyioGroup(limit=limit)  # type: ignore[return-value]


async def map_bounded(
    function: Callable[[Item], Awaitable[T]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    limit: int,
) -> list[T]:
    """Await `function(item)` for each item, up to `limit` at once, and keep the items' order.

    It reads one item ahead of the free slots. Failures are as in `open_group`.
    """
    check_function(function)
    results: list[Any] = []

    async def fill(index: int, item: Item) -> None:
        results[index] = await function(item)

    async with AnyioGroup(limit=limit) as group:
        if isinstance(items, AsyncIterable):
            async for item in items:
                results.append(None)
                await group.start(fill, len(results) - 1, item)
        else:
            for item in items:
                results.append(None)
                await group.start(fill, len(results) - 1, item)
    return results
