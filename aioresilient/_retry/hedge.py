"""A second attempt that races a slow first one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aioresilient._retry import between, clock
from aioresilient._retry.run import Run

T = TypeVar("T")


async def race(run: Run, attempt: Callable[[], Awaitable[T]], hedge_after: float) -> T:
    """The first outcome that needs no retry, or else the last.

    No racer outlives the call, and every value but the one that is returned is discarded.
    """

    async def racer() -> T:
        return await attempt()

    racers = [asyncio.create_task(racer())]
    try:
        try:
            await asyncio.wait(racers, timeout=hedge_after)
            if await _admit_hedge(run, racers[0]):
                racers.append(asyncio.create_task(racer()))
                await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
                racers.sort(key=lambda task: not task.done())
                if _needs_retry(run, racers[0]):
                    racers.reverse()
                    # At once: the other may be waiting for the connection that this value holds.
                    await _discard(run, racers, keep=1)
                    run.release(keep=1)
            await asyncio.wait(racers[:1])
        finally:
            await _cancel_and_await(racers)
        await _discard(run, racers, keep=1)
    except BaseException:
        await _discard(run, racers, keep=0)
        raise
    return racers[0].result()


async def _admit_hedge(run: Run, first: asyncio.Task[Any]) -> bool:
    """Whether a hedge may start. It queues for the limit as long as the first attempt runs."""
    if first.done() or not run.may_hedge():
        return False
    if (limit := run.policy.limit) is not None:
        since, had_room = clock.now(), limit._try_acquire()
        if not had_room and not await limit._acquire(unless=first):
            return False
        run.slots += 1
        if not had_room:
            run.emit("wait", delay=clock.now() - since)
    if not first.done() and run.take_hedge():
        return True
    run.release(keep=1)
    return False


def _needs_retry(run: Run, task: asyncio.Task[Any]) -> bool:
    if task.cancelled():
        return False
    error = task.exception()
    failure = run.failure_in(error, task.result() if error is None else None)
    if failure is not None:
        run.racer_failed(failure)
    return failure is not None


async def _discard(run: Run, racers: list[asyncio.Task[T]], keep: int) -> None:
    """Drop all but the first `keep` racers, which have ended, and discard what they returned."""
    while len(racers) > keep:
        task = racers.pop()
        if run.policy.discard and task.done() and not task.cancelled() and not task.exception():
            import anyio  # Slow to import, and only a race with a loser needs it.

            with anyio.CancelScope(shield=True):
                await between.discard(run, task.result())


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
