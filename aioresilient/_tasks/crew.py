"""Structured concurrency for the I/O loop, where the public groups would cost too much.

They stand on anyio, which takes longer to import than a small download takes. The rules are the
same: the first failure cancels the rest, and no task outlives the call. That failure is raised
plainly, not in an `ExceptionGroup`.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from typing import Any, TypeVar

from aioresilient._tasks.threads import outwait, shielded

T = TypeVar("T")


async def stop(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks, and wait for their clean-up even if the caller is cancelled meanwhile."""
    live = [task for task in tasks if task.cancel()]
    if live:
        await outwait(asyncio.gather(*live, return_exceptions=True), limit=None)


async def together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run all at once, and return their results in order."""
    waiting = list(coroutines)
    if len(waiting) <= 1:
        return [await coroutine for coroutine in waiting]
    tasks = [asyncio.create_task(coroutine) for coroutine in waiting]
    results = asyncio.gather(*tasks)
    results.add_done_callback(asyncio.Future.exception)  # If it goes unread, asyncio logs it.
    try:
        return await shielded(results)
    finally:
        await stop(tasks)


async def in_lanes(
    function: Callable[[T], Awaitable[object]], items: Collection[T], lanes: int
) -> None:
    """Call `function` on each item in order, `lanes` at a time."""
    queue = iter(items)

    async def lane() -> None:
        for item in queue:
            await function(item)

    await together(lane() for _ in range(min(lanes, len(items))))


class Bell:
    """Wakes the one task that waits for something to change. A ring is never missed."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self.ring = self._rung.set

    async def wait(self, timeout: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._rung.wait()
        self._rung.clear()
