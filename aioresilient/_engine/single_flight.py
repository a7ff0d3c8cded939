"""Callers that want the same bytes share one transfer, which runs until the last has left."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from aioresilient._engine.context import Context
from aioresilient._engine.failover import Arrived
from aioresilient._engine.file import Arrival
from aioresilient._model.entry import Entry
from aioresilient._progress.tracker import Counters
from aioresilient._store.layout import Layout
from aioresilient._tasks.crew import stop
from aioresilient._tasks.threads import ended
from aioresilient.errors import IntegrityError, UnavailableError


@dataclass(slots=True)
class _Flight:
    task: asyncio.Task[Arrived]
    tally: Counters
    entry: Entry
    callers: int = 0


class Sharing:
    def __init__(self) -> None:
        self._flights: dict[Hashable, _Flight] = {}

    async def bring(
        self, context: Context, layout: Layout, entry: Entry, nearby: Sequence[Arrived]
    ) -> Arrived:
        """Get the file into `layout`. If it is on its way elsewhere, wait, and copy it."""
        key = _key(context, entry)
        while (flight := self._flights.get(key)) is not None:
            await self._accompany(key, flight, context, entry)
            error = flight.task.exception()
            if error is None:
                flight = self._launch(context, layout, entry, [flight.task.result(), *nearby])
                await self._accompany(None, flight, context, entry)
                return flight.task.result()
            # Any other failure may be of that caller's token, places or destination alone.
            same_places = flight.entry.urls == entry.urls
            if same_places and isinstance(error, IntegrityError | UnavailableError):
                raise type(error)(*error.args) from error.__cause__
        flight = self._flights[key] = self._launch(context, layout, entry, nearby)
        await self._accompany(key, flight, context, entry)
        return flight.task.result()

    def _launch(
        self, context: Context, layout: Layout, entry: Entry, nearby: Sequence[Arrived]
    ) -> _Flight:
        tally = Counters(entry.size)
        task = asyncio.create_task(Arrival(context, layout, entry, tally).run(nearby))
        return _Flight(task, tally, entry)

    async def _accompany(
        self, key: Hashable, flight: _Flight, context: Context, entry: Entry
    ) -> None:
        ticket = context.tracker.follow(entry, flight.tally)
        flight.callers += 1
        try:
            await ended(flight.task)
        finally:
            context.tracker.unfollow(ticket)
            flight.callers -= 1
            if (flight.task.done() or not flight.callers) and self._flights.get(key) is flight:
                del self._flights[key]
            if flight.task.done():
                flight.task.exception()  # A cancelled caller never reads it, which asyncio logs.
            elif not flight.callers:
                await stop([flight.task])


def _key(context: Context, entry: Entry) -> Hashable:
    if entry.digest is not None:
        return entry.digest
    # Without a digest, what a URL gives may depend on who asks.
    asker = tuple((origin, tuple(h.items())) for origin, h in context.credentials.items() if h)
    urls = tuple(url if "://" in url else context.request.absolute(url) for url in entry.urls)
    return urls, entry.size, entry.version, asker
