"""Callers that want the same bytes share one transfer, which runs until the last has left."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Sequence
from typing import TYPE_CHECKING

from aioresilient._engine.sinks.base import LocalCopy
from aioresilient._model.entry import Entry
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._tasks.caller import current_caller
from aioresilient._tasks.threads import cancel_and_wait, ended, is_stuck
from aioresilient.errors import IntegrityError, UnavailableError

if TYPE_CHECKING:
    from aioresilient._engine.file import FileTransfer

_CHECK_EVERY = 0.5
_SHARED_FAILURES = (IntegrityError, UnavailableError)


class _Flight:
    def __init__(self, file: "FileTransfer", task: asyncio.Task[LocalCopy]) -> None:
        self.file = file
        self.task = task
        """It belongs to no caller's group, since it may outlive the caller that started it."""
        self.owner = current_caller.get()
        """Whose destination it writes to."""
        self.callers = 0
        self.trackers: set[ProgressTracker] = set()
        """A call with two files of the same content counts the transfer once."""


class SingleFlight:
    def __init__(self) -> None:
        self._flights: dict[Hashable, _Flight] = {}

    async def run(
        self,
        key: Hashable,
        entry: Entry,
        make: Callable[[Sequence[LocalCopy]], "FileTransfer"],
        run: Callable[["FileTransfer"], Coroutine[None, None, LocalCopy]],
        tracker: ProgressTracker,
    ) -> LocalCopy:
        """Make a transfer and run it. If one with this key is under way, wait and copy its file."""
        copies: list[LocalCopy] = []
        while not copies and (flight := self._flights.get(key)) is not None:
            await self._join(key, flight, entry, tracker)
            if not flight.task.done() or flight.task.cancelled():
                break
            error = flight.task.exception()
            if error is None:
                copies.append(flight.task.result())
            # Any other failure may be of that caller's token, mirrors or destination alone.
            elif isinstance(error, _SHARED_FAILURES) and flight.file.asks_as(make(())):
                raise type(error)(*error.args) from error.__cause__
        file = make(copies)
        flight = _Flight(file, asyncio.create_task(run(file)))
        if not copies:  # Copies run side by side.
            self._flights[key] = flight
        await self._join(key, flight, entry, tracker)
        return flight.task.result()

    async def _join(
        self, key: Hashable, flight: _Flight, entry: Entry, tracker: ProgressTracker
    ) -> None:
        """Wait for its end, unless it is another caller's, whose disk has hung."""
        tracked = None if tracker in flight.trackers else tracker.track(entry, flight.file.counters)
        flight.trackers.add(tracker)
        flight.callers += 1
        try:
            if flight.owner is current_caller.get():
                await ended(flight.task)
            while not flight.task.done() and not is_stuck(flight.owner):
                await asyncio.wait([flight.task], timeout=_CHECK_EVERY)
        finally:
            if tracked is not None:
                tracker.untrack(tracked)
                flight.trackers.remove(tracker)
            flight.callers -= 1
            if (flight.task.done() or not flight.callers) and self._flights.get(key) is flight:
                del self._flights[key]
            if flight.task.done():
                flight.task.exception()  # A cancelled caller never reads it, which asyncio logs.
            elif not flight.callers:
                await cancel_and_wait(flight.task)
