"""Filling one assembly from its places, with as many streams as the pool will give.

A worker reads one range after another. Whenever one gets a slot and bytes are left, it recruits the
next, so a file has one worker in each queue at most.

Workers never wait after a failure: they bench the place, and go to another or leave. A benched
place is tried again only once the file has grown, so without progress all workers soon have left.
That ends one attempt of the combinator, which alone backs off and gives up. A host that is down
thus sees one retry a file, not one a connection.
"""

import asyncio
from time import monotonic

from aioresilient._engine.kit import Kit
from aioresilient._engine.ranges.mirror import Place, choose
from aioresilient._engine.ranges.request import Reading
from aioresilient._engine.ranges.scheduler import Lease
from aioresilient._engine.ranges.state import Assembly, SizeMismatchError, Stop
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.paths import printable
from aioresilient._requests.host import Slot
from aioresilient._requests.retrying import Effort, tell_of_leaving
from aioresilient._retry import is_transient
from aioresilient._store.claim import SMALL
from aioresilient._tasks.crew import Bell, stop
from aioresilient.errors import AccessDeniedError, NotFoundError, TransferError, UnavailableError


class Fetch:
    """`patience` is for a caller that has somewhere else to go: no wait is much longer."""

    def __init__(
        self, kit: Kit, file: Assembly, places: list[Place], *, patience: float | None = None
    ) -> None:
        self.streams = 0
        self._kit = kit
        self._file = file
        self._places = list(places)
        self._patience = patience
        self._effort = Effort(kit, file.tally, [place.host for place in places], limit=patience)
        self._workers: set[asyncio.Task[None]] = set()
        self._starting = False
        self._refusal: Exception | None = None
        self._error: BaseException | None = None
        self._changed: Bell | None = None

    async def run(self) -> None:
        while not self._is_over:
            places = self._places
            name = places[0].reader.name if len(places) == 1 else printable(self._file.entry.path)
            try:
                await self._effort.run(self._transfer, name)
            except UnavailableError:
                now = monotonic()
                paused = [place for place in self._places if place.host.paused_until > now]
                if len(paused) in (0, len(self._places)):
                    raise
                self._keep(paused)  # They have not been asked meanwhile, so their turn is to come.
        if self._error is not None:
            raise self._error

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error
        if self._changed is not None:
            self._changed.ring()

    @property
    def _is_over(self) -> bool:
        file = self._file
        # A lease's last bytes count as read while their write is still under way.
        return self._error is not None or (file.complete and not file.scheduler.has_leases)

    async def _transfer(self) -> None:
        """One attempt. Errors that no retry would help are kept from the combinator."""
        for place in self._places:
            place.unbench()
        size = self._file.size
        await (self._work() if size is not None and size <= SMALL else self._lead_workers())
        if not self._is_over:
            failed = ((p.host.paused_until, p.failure) for p in self._places if p.failure)
            raise min(failed, key=lambda pair: pair[0])[1]

    async def _lead_workers(self) -> None:
        watchers, self._changed = self._kit.pool.watchers, Bell()
        watchers.add(self._recruit)
        self._start_worker()
        try:
            while self._workers and not self._is_over:
                await self._changed.wait()
        finally:
            self._changed = None
            watchers.discard(self._recruit)
            await stop(list(self._workers))

    def _recruit(self) -> None:
        wanted = self._changed is not None and not self._starting and self._file.divisible
        if wanted and self._next_place():
            self._start_worker()

    def _start_worker(self) -> None:
        self._starting = True
        worker = asyncio.create_task(self._work())
        self._workers.add(worker)
        worker.add_done_callback(self._see_off)

    def _see_off(self, worker: asyncio.Task[None]) -> None:
        self._workers.discard(worker)
        if self._changed is not None:
            self._changed.ring()

    def _next_place(self) -> Place | None:
        """Where there is work for one more worker."""
        file = self._file
        place = None if self._is_over else choose(self._places, file.held)
        if place is None or not place.takes_more or (file.following and place.ranged is False):
            return None
        pace = place.host.pace if place.ranged and file.divisible else None
        return place if file.scheduler.has_work(monotonic(), pace) else None

    def _has_ranges(self) -> bool:
        """Whether bytes could be had without reading past others."""
        place = choose(self._places, self._file.held)
        return place is not None and place.ranged is not False

    async def _work(self) -> None:
        self._starting = False
        while place := self._next_place():
            try:
                await self._read_from(place)
            except Stop as stopped:
                self.fail(stopped.__cause__ or stopped)
            except (TransferError, SizeMismatchError) as refusal:
                self._drop(place, refusal)
            except Exception as error:
                if isinstance(error, SourceChangedError) or not is_transient(error):
                    self.fail(error)
                else:
                    self._note_failure(place, error)

    async def _read_from(self, place: Place) -> None:
        file, effort = self._file, self._effort
        has_choice = len(self._places) > 1 or (self._patience is not None and not file.held)
        if self._patience is not None and place.host.paused_until > monotonic() + self._patience:
            raise UnavailableError(f"{place.host.name} asks for a pause")
        place.queued += 1
        try:
            stream = await effort.slot(place.host, self, has_choice=has_choice)
        finally:
            place.queued -= 1
        if stream is not None:
            await self._read_on(stream, place)
        elif self._patience is not None:
            raise UnavailableError(f"{place.host.name} is failing for other files")

    async def _read_on(self, stream: Slot, place: Place) -> None:
        file, effort = self._file, self._effort
        place.streams += 1
        try:
            if lease := self._lease(place):
                if place.failure is not None:
                    place.bench(file.held)  # One request at a time, until one has delivered.
                reading = Reading(
                    self._kit.pool, file, place, stream, lease, self._recruit, self._has_ranges
                )
                self._recruit()
                try:
                    await reading.run(effort.silence(place.host, place.endured))
                finally:
                    effort.gained += reading.gained
                place.unbench()
            else:
                await asyncio.sleep(0)  # A free slot is had without a wait, so this could spin.
        finally:
            place.streams -= 1
            self._kit.pool.release(stream)

    def _lease(self, place: Place) -> Lease | None:
        """None also if the place has failed, paused or been left during the wait for a slot."""
        file, pace, now = self._file, place.host.pace, monotonic()
        if place not in self._places or place.is_benched(file.held, now):
            return None
        if now < place.host.paused_until or (file.following and place.ranged is False):
            return None
        usual = self._kit.pool.range_length(place.host, file.scheduler.free_bytes)
        lease = file.scheduler.take(file.lease_length(usual))
        if lease is None and pace is not None and place.ranged:
            return file.scheduler.steal(now, pace)
        return lease

    def _note_failure(self, place: Place, error: Exception) -> None:
        self._effort.note_failure(place.host, error)
        place.failure = error
        place.bench(self._file.held)
        if self.streams:  # The file does not depend on it, so it earns no longer wait.
            place.endured = 0.0
        if self._effort.asks_too_much(error):
            self._drop(place, self._effort.giving_up(error, place.reader.name))

    def _drop(self, place: Place, refusal: Exception) -> None:
        """Go on without a place. If none is left, the most telling refusal ends the fetch."""
        if place not in self._places:
            return
        if isinstance(refusal, AccessDeniedError):
            self._effort.note_failure(place.host, refusal)
        if self._refusal is None or isinstance(self._refusal, NotFoundError):
            self._refusal = refusal
        if len(self._places) == 1:
            self.fail(self._refusal)
        else:
            tell_of_leaving(place.host, self._file.entry.path, refusal)
            self._keep([other for other in self._places if other is not place])

    def _keep(self, places: list[Place]) -> None:
        self._places = places
        self._effort.hosts = [place.host for place in places]
