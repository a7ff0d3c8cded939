"""A second attempt that races a slow first one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aioresilient._retry.run import Run

T = TypeVar("T")


async def race(run: Run, attempt: Callable[[], Awaitable[T]], hedge_after: float) -> T:
    """The first outcome that needs no retry, or else the last. No racer outlives the call."""

    async def racer() -> T:
        return await attempt()

    racers = [asyncio.create_task(racer())]
    try:
        await asyncio.wait(racers, timeout=hedge_after)
        if not racers[0].done() and run.take_hedge():
            racers.append(asyncio.create_task(racer()))
            await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
            racers.sort(key=lambda task: not task.done())
            if _needs_retry(run, racers[0]):
                racers.reverse()
        await asyncio.wait(racers[:1])
    finally:
        await _cancel_and_await(racers)
    return racers[0].result()


def _needs_retry(run: Run, task: asyncio.Task[Any]) -> bool:
    if task.cancelled():
        return False
    error = task.exception()
    return run.failure_in(error, task.result() if error is None else None) is not None


async def _cancel_and_await(tasks: list[asyncio.Task[T]]) -> None:
    """Wait for the tasks to clean up, through any cancels; then raise one that came."""
    cancel = None
    if running := [task for task in tasks if task.cancel()]:
        import anyio  # Slow to import, and only a race with a loser needs it.

        with anyio.CancelScope(shield=True):  # A cancelled scope would wake us at every turn.
            while not all(task.done() for task in running):
                try:
                    await asyncio.wait(running)
                except asyncio.CancelledError as error:
                    cancel = error
                    for task in running:
                        task.cancel()
    for task in tasks:
        if not task.cancelled():
            task.exception()  # Or asyncio would log a loser's error as never retrieved.
    if cancel is not None:
        raise cancel
