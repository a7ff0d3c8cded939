"""Filling one assembly from its places, with as many streams as the pool will give.

A worker reads one range after another. Whenever one gets a slot and bytes are left, it recruits the
next, so a file has one worker in each queue at most. Of the workers that fail together, one backs
off and the others leave: a host that is down sees one retry a file, not one a connection.
"""

import asyncio
from time import monotonic

from aioresilient._plan.scheduler import Lease
from aioresilient._retry import is_transient
from aioresilient._sources.base import SourceChanged
from aioresilient._store.claim import SMALL
from aioresilient._tasks.crew import Bell, stop
from aioresilient._transfer.assembly import Assembly, Stop, WrongSize
from aioresilient._transfer.effort import Effort, describe
from aioresilient._transfer.kit import Kit, logger
from aioresilient._transfer.place import Place, choose
from aioresilient._transfer.reading import Reading
from aioresilient.errors import NotFoundError, TransferError

_FIRST_RANGE = 2 << 20
_SHORTEST_RANGE = 1 << 20
_LONGEST_RANGE = 32 << 20


class Fetch:
    def __init__(
        self, kit: Kit, file: Assembly, places: list[Place], *, patience: float | None = None
    ) -> None:
        self.streams = 0
        self._kit = kit
        self._file = file
        self._places = list(places)
        self._patience = patience
        self._workers: set[asyncio.Task[None]] = set()
        self._starting = False
        self._resting: Effort | None = None
        self._refusal: Exception | None = None
        self._error: BaseException | None = None
        self._changed: Bell | None = None

    async def run(self) -> None:
        file, pool = self._file, self._kit.pool
        if file.size is not None and file.size <= SMALL:
            await self._work()
        else:
            self._changed = Bell()
            file.on_change = self._recruit
            pool.watchers.add(self._look_for_work)
            try:
                while not self._is_over:
                    if not self._workers:
                        self._start_worker()
                    await self._changed.wait()
            finally:
                file.on_change = lambda: None
                self._changed = None
                pool.watchers.discard(self._look_for_work)
                await stop(list(self._workers))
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

    def _look_for_work(self) -> None:
        if self._resting is None:
            self._recruit()

    def _recruit(self) -> None:
        if self._changed is not None and not self._starting and self._file.divisible:
            place = choose(self._places)
            if (not place.failures or self._is_due_a_probe(place)) and self._may_use(place):
                self._start_worker()

    def _is_due_a_probe(self, place: Place) -> bool:
        """A mirror that has failed is tried again now and then, while the others work."""
        return self._resting is None and not place.streams and monotonic() >= place.shunned_until

    def _may_use(self, place: Place) -> bool:
        file = self._file
        if self._is_over or not place.takes_more:
            return False
        if not file.divisible:
            return not any(other.streams or other.queued for other in self._places)
        return file.scheduler.has_work(monotonic(), place.host.pace if place.ranged else None)

    def _start_worker(self) -> None:
        self._starting = True
        worker = asyncio.create_task(self._work())
        self._workers.add(worker)
        worker.add_done_callback(self._see_off)

    def _see_off(self, worker: asyncio.Task[None]) -> None:
        self._workers.discard(worker)
        if self._changed is not None:
            self._changed.ring()

    async def _work(self) -> None:
        self._starting = False
        try:
            while not self._is_over and await self._read_range():
                pass
        except Exception as error:
            self.fail(error)

    async def _read_range(self) -> bool:
        """Say whether this worker should go on."""
        first = self._places[0]
        effort = Effort(self._kit, self._file.tally, first.host, limit=self._patience)

        async def transfer() -> bool:
            return await self._attempt(effort)

        try:
            return await effort.run(transfer, first.reader.name)
        finally:
            if self._resting is effort:
                self._resting = None

    async def _attempt(self, effort: Effort) -> bool:
        place = choose(self._places)
        if not self._may_use(place):
            return False
        try:
            return await self._read_from(place, effort)
        except Stop as stopped:
            self.fail(stopped.__cause__ or stopped)
        except SourceChanged as change:
            self.fail(change)
        except (TransferError, WrongSize) as refusal:
            self._drop(place, refusal)
        except Exception as error:
            if not is_transient(error):
                self.fail(error)
            elif self._should_back_off(place, effort, error):
                raise
            else:
                self._file.tally.retries += 1
                return self._resting in (None, effort)
        return True

    async def _read_from(self, place: Place, effort: Effort) -> bool:
        place.queued += 1
        try:
            stream = await effort.slot(place.host, self, has_choice=len(self._places) > 1)
        finally:
            place.queued -= 1
        if stream is None:
            return True
        place.streams += 1
        try:
            lease = self._lease(place) if place in self._places else None
            if lease is None:
                return place not in self._places
            reading = Reading(self._kit.pool, self._file, place, stream, lease)
            self._recruit()
            try:
                await reading.run(effort.silence(place.endured))
            finally:
                effort.own += reading.gained
            return True
        finally:
            place.streams -= 1
            self._kit.pool.release(stream)
            if self._changed is not None and self._is_over:
                self._changed.ring()

    def _lease(self, place: Place) -> Lease | None:
        file, pace = self._file, place.host.pace
        if place.following:
            return None
        lease = file.scheduler.take(file.lease_length(self._range_length(place)))
        if lease is None and pace is not None and place.ranged:
            return file.scheduler.steal(monotonic(), pace)
        return lease

    def _range_length(self, place: Place) -> int:
        """Long enough to dwarf the wait for a reply, and short enough to keep the hash close."""
        host, max_rate = place.host, self._kit.pool.max_rate
        length = float(_FIRST_RANGE)
        if host.rate:
            worthwhile = host.rate * max(0.25, 8 * host.latency)
            fair_share = self._file.scheduler.free_bytes / host.growth.limit
            length = max(_SHORTEST_RANGE, min(worthwhile, fair_share, _LONGEST_RANGE))
        # What is asked for crosses the link at full speed, however slowly it is read.
        return int(min(length, max(64 * 1024, max_rate / 32)) if max_rate else length)

    def _should_back_off(self, place: Place, effort: Effort, error: Exception) -> bool:
        effort.note_failure(error)
        place.note_failure()
        if any(other.healthy for other in self._places):
            logger.info("Leaving %s for another place: %s", place.reader.name, describe(error))
            return False
        if self._resting is None:
            self._resting = effort
        return self._resting is effort

    def _drop(self, place: Place, refusal: Exception) -> None:
        """Go on without a place. If none is left, the most telling refusal ends the fetch."""
        if place not in self._places:
            return
        if self._refusal is None or isinstance(self._refusal, NotFoundError):
            self._refusal = refusal
        if len(self._places) == 1:
            self.fail(self._refusal)
            return
        self._places.remove(place)
        log = logger.info if isinstance(refusal, NotFoundError) else logger.warning
        log("Going on without one place for %s: %s", self._file.entry.path, refusal)
