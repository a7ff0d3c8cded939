"""Many tasks' small blocking calls, made together in one call of a thread."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from aioresilient._tasks.threads import ThreadPool, wait_unless_stuck

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_ITEMS = 64
_SLOW_BATCH = 0.1


class Batcher(Generic[Item, Result]):
    """Items gather while a batch is running, and together make the next.

    One batch at a time is fastest while they are quick, since threads only fight over the GIL. A
    slow batch means a slow disk, which does more when asked for more, so the next does not wait.
    """

    def __init__(
        self, workers: ThreadPool, function: Callable[[list[Item]], Sequence[Result | Exception]]
    ) -> None:
        self._workers = workers
        self._function = function
        self._waiting: dict[asyncio.Future[Result], None] = {}
        self._unclaimed: dict[asyncio.Future[Result], tuple[Item]] = {}
        """An item belongs to whoever pops it first: its batch's thread, or its cancelled caller."""
        self._batch_of: dict[asyncio.Future[Result], asyncio.Future[Any]] = {}
        self._running = 0
        self._timer: asyncio.Handle | None = None

    async def run(self, item: Item) -> Result:
        """As in `ThreadPool.run`, a cancel takes effect once the thread is done with the item."""
        outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting[outcome] = None
        self._unclaimed[outcome] = (item,)
        self._schedule()
        try:
            return await outcome
        except asyncio.CancelledError:
            self._waiting.pop(outcome, None)
            if not self._unclaimed.pop(outcome, None) and outcome in self._batch_of:
                with contextlib.suppress(asyncio.CancelledError):
                    await wait_unless_stuck(self._batch_of[outcome])
            raise

    def _schedule(self) -> None:
        if self._waiting and self._timer is None:
            delay = _SLOW_BATCH if self._running else 0
            self._timer = asyncio.get_running_loop().call_later(delay, self._submit)

    def _submit(self) -> None:
        self._timer = None
        outcomes = list(itertools.islice(self._waiting, _MOST_ITEMS))
        if not outcomes:
            return
        for outcome in outcomes:
            del self._waiting[outcome]
        submitted = tuple(outcomes)
        try:
            batch = self._workers.start(self._run_batch, outcomes).future
        except RuntimeError as error:  # No thread could be started.
            self._claim(outcomes)
            _deliver(outcomes, [error] * len(outcomes))
        else:
            batch.add_done_callback(functools.partial(self._on_done, submitted, outcomes))
            self._batch_of.update(dict.fromkeys(submitted, batch))
            self._running += 1
        self._schedule()

    def _claim(self, outcomes: list[asyncio.Future[Result]]) -> list[Item]:
        """Take the items that are still wanted, and leave only theirs in `outcomes`."""
        claimed = {each: held[0] for each in outcomes if (held := self._unclaimed.pop(each, None))}
        outcomes[:] = claimed
        return list(claimed.values())

    def _run_batch(self, outcomes: list[asyncio.Future[Result]]) -> Sequence[Result | Exception]:
        items = self._claim(outcomes)
        return self._function(items) if items else ()

    def _on_done(
        self,
        submitted: tuple[asyncio.Future[Result], ...],
        outcomes: list[asyncio.Future[Result]],
        batch: asyncio.Future[Sequence[Result | Exception]],
    ) -> None:
        self._running -= 1
        for outcome in submitted:
            del self._batch_of[outcome]
        failure = batch.exception()
        _deliver(outcomes, batch.result() if failure is None else [failure] * len(outcomes))
        if self._timer is not None:
            self._timer.cancel()
        self._submit()


def _deliver(
    outcomes: list[asyncio.Future[Result]], results: Sequence[Result | BaseException]
) -> None:
    for outcome, result in zip(outcomes, results, strict=True):
        if outcome.cancelled():
            continue
        if isinstance(result, BaseException):
            outcome.set_exception(result)
            outcome.exception()  # A cancelled caller never reads it, which asyncio would log.
        else:
            outcome.set_result(result)
