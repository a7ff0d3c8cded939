"""Many tasks' small blocking calls, made in one trip to a thread."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from aioresilient._tasks.threads import Workers, outwait

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH = 64
_SLOW_TRIP = 0.02


class Batcher(Generic[Item, Result]):
    """Items gather while a trip is under way, and leave together on the next.

    One trip at a time is fastest while trips are quick, since threads only fight over the GIL. A
    slow trip means a slow disk, which does more when asked for more, so the next does not wait.
    """

    def __init__(
        self, workers: Workers, function: Callable[[list[Item]], Sequence[Result | Exception]]
    ) -> None:
        self._workers = workers
        self._function = function
        self._waiting: dict[asyncio.Future[Result], Item] = {}
        self._trips = 0
        self._departure: asyncio.Handle | None = None

    async def run(self, item: Item) -> Result:
        """Like `Workers.run`, a cancel takes effect once the item is out of the thread's hands."""
        outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting[outcome] = item
        self._plan_departure()
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            if self._waiting.pop(outcome, None) is None:
                with contextlib.suppress(asyncio.CancelledError):
                    await outwait(outcome)
            raise

    def _plan_departure(self) -> None:
        if self._waiting and self._departure is None:
            delay = _SLOW_TRIP if self._trips else 0
            self._departure = asyncio.get_running_loop().call_later(delay, self._depart)

    def _depart(self) -> None:
        self._departure = None
        outcomes = list(self._waiting)[:_BATCH]
        if outcomes:
            items = [self._waiting.pop(outcome) for outcome in outcomes]
            trip = self._workers.start(self._function, items).future
            trip.add_done_callback(functools.partial(self._arrive, outcomes))
            self._trips += 1
            self._plan_departure()

    def _arrive(
        self,
        outcomes: list[asyncio.Future[Result]],
        trip: asyncio.Future[Sequence[Result | Exception]],
    ) -> None:
        self._trips -= 1
        failure = trip.exception()
        results = [failure] * len(outcomes) if failure else trip.result()
        for outcome, result in zip(outcomes, results, strict=True):
            if isinstance(result, BaseException):
                outcome.set_exception(result)
                outcome.exception()  # A cancelled caller never reads it, which asyncio would log.
            else:
                outcome.set_result(result)
        if self._departure is not None:
            self._departure.cancel()
        self._depart()
