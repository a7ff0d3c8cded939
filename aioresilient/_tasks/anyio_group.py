"""The group as users get it: with anyio's cancellation, so that shielded clean-up is respected."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from aioresilient._tasks.group import Group, Handle, check_function, map_in

T = TypeVar("T")
Item = TypeVar("Item")


class AnyioGroup(Group):
    """The block and each task run in a cancel scope, and a cancel goes to those scopes."""

    _cancel_outranks_errors = False

    def __init__(self, *, limit: int) -> None:
        super().__init__(limit=limit)
        self._scopes: set[anyio.CancelScope] = set()

    async def _run(self, handle: Handle[T], call: Callable[[], Awaitable[T]]) -> None:
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                await super()._run(handle, call)
            finally:
                self._scopes.remove(scope)

    async def _checkpoint(self) -> None:
        await checkpoint_if_cancelled()

    def _cancel_tasks(self) -> None:
        for scope in self._scopes:
            scope.cancel()

    def _enter_block(self) -> None:
        self._block = anyio.CancelScope().__enter__()

    def _cancel_block(self) -> None:
        self._block.cancel()

    async def _exit_block(self, error: BaseException | None) -> asyncio.CancelledError | None:
        cancel = error if isinstance(error, asyncio.CancelledError) else None
        own = self._block.__exit__(type(cancel) if cancel else None, cancel, None)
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
    return await map_in(AnyioGroup(limit=limit), function, items)
