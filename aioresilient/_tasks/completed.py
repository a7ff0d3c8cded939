"""`as_completed`: a bounded map whose results are read as they finish.

The calls run in a group whose block is a background task, not the reader's. So a failure never
cancels the reader in the middle of a result, and the reader may `yield` inside its block.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Generic, Literal, NoReturn, Self, TypeVar, overload

from aioresilient._tasks.anyio_group import AnyioGroup
from aioresilient._tasks.group import Group, check_function

T = TypeVar("T")
Item = TypeVar("Item")

_END: Any = object()
_STARTS_PER_TURN = 16
"""Of the loop. Quick calls then end before hundreds pile up for the garbage collector to walk."""


class _Completed(Generic[Item, T]):
    def __init__(
        self,
        function: Callable[[Item], Awaitable[T]],
        items: Iterable[Item] | AsyncIterable[Item],
        limit: int,
        return_exceptions: bool,
    ) -> None:
        self._function = function
        self._items = items if isinstance(items, AsyncIterable) else _iterate(iter(items))
        self._return_exceptions = return_exceptions
        self._background = Group(limit=1)
        self._calls = AnyioGroup(limit=limit)
        self._room = asyncio.Semaphore(limit)
        """A call holds its share until its result is read, so a slow reader slows the input."""
        self._finished: asyncio.Queue[T | Exception] = asyncio.Queue()
        self._failure: Exception | None = None
        self._state: Literal["new", "open", "closed"] = "new"

    async def __aenter__(self) -> Self:
        if self._state != "new":
            raise RuntimeError("Call as_completed again for each block; this one has been used.")
        self._state = "open"
        await self._background.__aenter__()
        await self._background.start(self._run)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._state = "closed"
        self._calls.cancel()
        self._finished.put_nowait(_END)  # A reader in another task may be waiting.
        await self._background.__aexit__(kind, error, traceback)

    def __aiter__(self) -> Self:
        if self._state != "open":
            _refuse_outside_block()
        return self

    async def __anext__(self) -> T | Exception:
        if self._state != "open":
            _refuse_outside_block()
        result = await self._finished.get()
        if result is _END:
            self._finished.put_nowait(_END)  # For any other reader.
            raise StopAsyncIteration if self._failure is None else self._failure
        self._room.release()
        return result

    async def _run(self) -> None:
        try:
            if self._state == "open":
                async with self._calls:
                    await self._room.acquire()
                    started = 0
                    async for item in self._items:
                        await self._calls.start(self._call, item)
                        if (started := started + 1) % _STARTS_PER_TURN == 0:
                            await asyncio.sleep(0)
                        await self._room.acquire()
        except StopAsyncIteration as error:  # It would pass for the end of the results.
            self._failure = RuntimeError("The function raised StopAsyncIteration.")
            self._failure.__cause__ = error
        except Exception as error:
            self._failure = error
        self._finished.put_nowait(_END)

    async def _call(self, item: Item) -> None:
        try:
            self._finished.put_nowait(await self._function(item))
        except Exception as error:
            if not self._return_exceptions:
                raise
            self._finished.put_nowait(error)


async def _iterate(items: Iterable[Item]) -> AsyncIterator[Item]:
    for item in items:
        yield item


def _refuse_outside_block() -> NoReturn:
    raise RuntimeError("Read the results inside `async with as_completed(...) as results:`.")


@overload
def as_completed(
    function: Callable[[Item], Awaitable[T]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    limit: int,
    return_exceptions: Literal[False] = False,
) -> "AbstractAsyncContextManager[AsyncIterator[T], None]": ...
@overload
def as_completed(
    function: Callable[[Item], Awaitable[T]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    limit: int,
    return_exceptions: bool,
) -> "AbstractAsyncContextManager[AsyncIterator[T | Exception], None]": ...
def as_completed(
    function: Callable[[Item], Awaitable[T]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    limit: int,
    return_exceptions: bool = False,
) -> "AbstractAsyncContextManager[AsyncIterator[T | Exception], None]":
    """Await `function(item)` for each item, and give the results as they finish.

    At most `limit` calls are running or unread, so the input may be endless. The first failure
    cancels the other calls, and the loop raises it after the results that came before it. With
    `return_exceptions` it is a result like any other. Leaving the block cancels the rest.
    """
    check_function(function)
    return _Completed(function, items, limit, return_exceptions)
