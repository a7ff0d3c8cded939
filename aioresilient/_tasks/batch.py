"""Many tasks' small blocking calls, made in one trip to a thread."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from aioresilient._tasks.threads import ThreadPool, outwait, shielded

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH = 64
_SLOW_TRIP = 0.1


class Batcher(Generic[Item, Result]):
    """Items gather while a trip is under way, and leave together on the next.

    One trip at a time is fastest while trips are quick, since threads only fight over the GIL. A
    slow trip means a slow disk, which does more when asked for more, so the next does not wait.
    """

    def __init__(
        self, workers: ThreadPool, function: Callable[[list[Item]], Sequence[Result | Exception]]
    ) -> None:
        self._workers = workers
        self._function = function
        self._waiting: dict[asyncio.Future[Result], None] = {}
        self._unclaimed: dict[asyncio.Future[Result], tuple[Item]] = {}
        """An item belongs to whoever pops it first: its trip's thread, or its cancelled caller."""
        self._trips = 0
        self._departure: asyncio.Handle | None = None

    async def run(self, item: Item) -> Result:
        """As in `ThreadPool.run`, a cancel takes effect once the thread is done with the item."""
        outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting[outcome] = None
        self._unclaimed[outcome] = (item,)
        self._plan_departure()
        try:
            return await shielded(outcome)
        except asyncio.CancelledError:
            self._waiting.pop(outcome, None)
            if not self._unclaimed.pop(outcome, None):
                with contextlib.suppress(asyncio.CancelledError):
                    await outwait(outcome)
            raise

    def _plan_departure(self) -> None:
        if self._waiting and self._departure is None:
            delay = _SLOW_TRIP if self._trips else 0
            self._departure = asyncio.get_running_loop().call_later(delay, self._depart)

    def _depart(self) -> None:
        self._departure = None
        outcomes = list(itertools.islice(self._waiting, _BATCH))
        if not outcomes:
            return
        for outcome in outcomes:
            del self._waiting[outcome]
        try:
            trip = self._workers.start(self._travel, outcomes).future
        except RuntimeError as error:  # No thread could be started.
            self._claim(outcomes)
            _deliver(outcomes, [error] * len(outcomes))
        else:
            trip.add_done_callback(functools.partial(self._arrive, outcomes))
            self._trips += 1
        self._plan_departure()

    def _claim(self, outcomes: list[asyncio.Future[Result]]) -> list[Item]:
        """Take the items that are still wanted, and leave only theirs in `outcomes`."""
        claimed = {each: held[0] for each in outcomes if (held := self._unclaimed.pop(each, None))}
        outcomes[:] = claimed
        return list(claimed.values())

    def _travel(self, outcomes: list[asyncio.Future[Result]]) -> Sequence[Result | Exception]:
        items = self._claim(outcomes)
        return self._function(items) if items else ()

    def _arrive(
        self,
        outcomes: list[asyncio.Future[Result]],
        trip: asyncio.Future[Sequence[Result | Exception]],
    ) -> None:
        self._trips -= 1
        failure = trip.exception()
        _deliver(outcomes, trip.result() if failure is None else [failure] * len(outcomes))
        if self._departure is not None:
            self._departure.cancel()
        self._depart()


def _deliver(
    outcomes: list[asyncio.Future[Result]], results: Sequence[Result | BaseException]
) -> None:
    for outcome, result in zip(outcomes, results, strict=True):
        if isinstance(result, BaseException):
            outcome.set_exception(result)
            outcome.exception()  # A cancelled caller never reads it, which asyncio would log.
        else:
            outcome.set_result(result)
