"""Reading all that a file lacks: range by range, in a bounded group, each range under the retry.

A worker reads one range after another, each from the best mirror. More workers start while there
are bytes left and slots to be had; a file waits for one slot of each mirror at a time, so that
files take turns. Over HTTP, a second worker starts only once `probe` has shown that it will help.

When a request fails, the retry policy decides, as it would for any call:

- If it allows a retry, the worker waits out the backoff, and asks the same mirror again. Until that
  mirror delivers, it gets no other request for this file. So a host that is down sees one retry a
  file, not one a connection. Other mirrors go on, and take the bytes over.
- If it refuses, the mirror is dropped. With the last mirror, the download fails.
"""

import asyncio
from time import monotonic

from aioresilient._engine.ranges.mirror import Mirror, best_of, eligible, log_failover
from aioresilient._engine.ranges.probe import RangeProbe
from aioresilient._engine.ranges.request import MISSES_ALLOWED, RangeRequest
from aioresilient._engine.ranges.state import DownloadState, SinkError
from aioresilient._model.failures import SizeMismatchError
from aioresilient._model.scheduler import Lease
from aioresilient._requests.host import Slot, SlotOwner
from aioresilient._requests.retrying import RequestLimits, RequestRetry
from aioresilient._tasks.group import Group
from aioresilient._tasks.notifier import Notifier
from aioresilient.errors import AccessDeniedError, NotFoundError, TransferError, UnavailableError

_WORTH_A_PROBE = 2 << 20
_BELOW_MAX_RATE_FOR = 0.25
_LONGEST_RATIONED_RANGE = 256 << 20


class RangeDownloader(SlotOwner):
    def __init__(
        self,
        limits: RequestLimits,
        file: DownloadState,
        mirrors: list[Mirror],
        *,
        give_up_after: float | None = None,
    ) -> None:
        """`give_up_after` is for a caller that can fail over: no wait is much longer."""
        self.limits = limits
        self.file = file
        self.mirrors = list(mirrors)
        self.give_up_after = give_up_after
        self.changed = Notifier()
        self._began = monotonic()
        self._starting = False
        self._failure: Exception | None = None

    async def run(self) -> None:
        try:
            # A small file from one mirror never has work for a second worker.
            await (self._work() if self.file.small and len(self.mirrors) == 1 else self._fan_out())
        except SinkError as failure:
            raise failure.error from failure.error.__cause__
        if not self.file.complete:
            assert self._failure is not None
            raise self._failure

    async def _fan_out(self) -> None:
        limiter = self.limits.limiter
        limiter.on_tick.add(self.changed.notify)
        # A last resort's turn comes by time alone, and nothing ticks while no request is open.
        recheck = 0.1 if any(mirror.last_resort for mirror in self.mirrors) else None
        try:
            # Beside those that hold a slot, as many may be waiting to retry.
            async with Group(limit=2 * (limiter.ceiling + len(self.mirrors))) as workers:
                while not self.file.complete and (self.mirrors or self.slots):
                    if not self._starting and self.next_mirror():
                        self._starting = True
                        await workers.start(self._work)
                    for mirror in filter(self._needs_probe, list(self.mirrors)):
                        mirror.probed = True
                        await workers.start(self._probe, mirror)
                    await self.changed.wait(recheck)
                workers.cancel()
        finally:
            limiter.on_tick.discard(self.changed.notify)

    async def _work(self) -> None:
        self._starting = False
        while mirror := self.next_mirror():
            try:
                await RetriedRange(self, mirror).download()
            except (TransferError, SizeMismatchError) as failure:
                self._drop(mirror, failure)
        self.changed.notify()

    def _needs_probe(self, mirror: Mirror) -> bool:
        limiter, now = self.limits.limiter, monotonic()
        if mirror.random_access or mirror.probed or limiter.ceiling == 1:
            return False
        if limiter.max_rate and now - max(self._began, limiter.throttled_at) < _BELOW_MAX_RATE_FOR:
            return False  # More requests would bring nothing, and waste what is in flight.
        if not (mirror.requests and mirror.ranged and self.file.divisible):
            return False
        scheduler, speed = self.file.scheduler, mirror.host.speed
        return scheduler.free_bytes > _WORTH_A_PROBE or scheduler.can_steal(now, speed)

    async def _probe(self, mirror: Mirror) -> None:
        mirror.random_access = await RangeProbe(self.limits, mirror, self.file).has_random_access()
        self.note_progress()

    def note_progress(self) -> None:
        file = self.file
        resumes = file.small or any(mirror.may_resume for mirror in self.mirrors)
        file.counters.resumable = file.identified and resumes
        self.changed.notify()

    def next_mirror(self, asking: "RetriedRange | None" = None) -> Mirror | None:
        """Where there is work for one more request."""
        file = self.file
        if any(mirror.requests or mirror.queued for mirror in self.mirrors):
            breaker = self.limits.policy.breaker  # One that is not closed admits a single request.
            closed = breaker is None or breaker.state == "closed"
            if not (file.divisible and file.has_room and closed):
                return None
        mirror = None if file.complete else self._best_mirror(asking)
        if mirror is None or not mirror.takes_more or (file.streaming and mirror.ranged is False):
            return None
        speed = mirror.host.speed if mirror.ranged and file.divisible else None
        return mirror if file.scheduler.has_work(monotonic(), speed) else None

    def has_ranges(self) -> bool:
        """Whether bytes could be had without reading past others."""
        mirror = self._best_mirror(None)
        return mirror is not None and mirror.ranged is not False

    def _best_mirror(self, asking: "RetriedRange | None") -> Mirror | None:
        mirrors = eligible(self.mirrors, self.limits.timeouts.failover)
        return best_of([mirror for mirror in mirrors if mirror.failed_range in (None, asking)])

    def _drop(self, mirror: Mirror, failure: Exception) -> None:
        """Go on without a mirror, and keep the failure that says the most."""
        if mirror not in self.mirrors:
            return
        self.mirrors.remove(mirror)
        if isinstance(failure, AccessDeniedError):
            self.limits.limiter.note_failure(mirror.host)
        if self._failure is None or isinstance(self._failure, NotFoundError):
            self._failure = failure
        # A source that cannot be reached is often the reason for the mirror whose keys are wrong.
        keys_first = isinstance(self._failure, AccessDeniedError) and not mirror.delivered
        if self.mirrors:
            log_failover(mirror, self.file.entry.path, failure)
        elif isinstance(failure, UnavailableError) and not keys_first:
            self._failure = failure  # The next call will resume, so running requests may finish.
        else:
            raise self._failure


class RetriedRange(RequestRetry):
    """The attempts at one range from one mirror. Each leases the lowest bytes that are missing."""

    def __init__(self, downloader: RangeDownloader, mirror: Mirror) -> None:
        super().__init__(
            downloader.limits,
            mirror.host,
            downloader,
            downloader.file.counters,
            mirror.reader.name,
            give_up_after=downloader.give_up_after,
        )
        self._downloader = downloader
        self._file = downloader.file
        self._mirror = mirror
        self._lease: Lease | None = None
        """Ours while no request holds it: before an attempt, and during a backoff."""
        self._request: RangeRequest | None = None
        self._ended_beside_others = 0

    async def download(self) -> None:
        try:
            await self.run(self._attempt)
        finally:
            self._give_back()
            if self._mirror.failed_range is self:
                self._mirror.failed_range = None

    async def _attempt(self, slot: Slot) -> None:
        downloader, mirror, lease = self._downloader, self._mirror, self._lease
        assert lease is not None
        self._lease = None
        self._request = request = RangeRequest(
            self._limits.limiter,
            self._file,
            mirror,
            slot,
            lease,
            on_progress=downloader.note_progress,
            has_ranges=downloader.has_ranges,
            to_the_end=not mirror.random_access and len(downloader.mirrors) == 1,
        )
        mirror.requests += 1
        downloader.changed.notify()
        try:
            await request.run(self.read_timeout(mirror.exceeded_timeout))
        finally:
            mirror.requests -= 1
            self.own_progress += request.gained
            self._ended_beside_others += bool(mirror.requests)
            downloader.changed.notify()
        mirror.failed_range = None

    @property
    def shared_progress(self) -> int:
        """A mirror that still serves other ranges is not down, even if their bytes are slow."""
        return super().shared_progress + self._ended_beside_others

    async def ready(self) -> bool:
        """Get a slot and a lease. Of ranges that failed together, only the first goes on."""
        downloader, mirror = self._downloader, self._mirror
        self._give_back()
        while mirror in downloader.mirrors:
            its_turn = downloader.next_mirror(asking=self) is mirror
            if its_turn and await self._queue() and self._take_lease():
                return True
            self._release()
            if its_turn:
                await asyncio.sleep(0)  # A free slot is had without a wait, so this could spin.
            if mirror.failed_range is not self:
                break
            if not its_turn:
                await downloader.changed.wait(timeout=0.1)
        return False

    def _note_failure(self, error: Exception) -> None:
        super()._note_failure(error)
        self._mirror.note_failure(error)
        mirror, file = self._mirror, self._file
        mirror.failed_range = mirror.failed_range or self
        if not mirror.requests:
            mirror.failing_since = min(mirror.failing_since, monotonic())
        if self._owner.slots > 1:  # The file does not depend on it: it earns no longer timeout.
            mirror.exceeded_timeout = 0.0
        # A request that is running can read on into these bytes, and need not be asked for.
        reads_on = mirror.requests and (mirror.rationed or not mirror.random_access)
        if mirror.ranged and file.divisible and len(self._downloader.mirrors) == 1 and not reads_on:
            # So that no other worker repeats the request before the backoff is over.
            assert self._request is not None
            start, end = self._request.unread
            self._lease = (
                file.scheduler.take(end - start, at_or_after=start) if end > start else None
            )

    @property
    def _file_served(self) -> bool:
        return bool(self._mirror.delivered or self._mirror.ranged)

    def _may_be_rationed(self, slot: Slot) -> bool:
        mirror = self._mirror
        if len(self._downloader.mirrors) > 1 or self._downloader.give_up_after is not None:
            return False  # Another mirror is the quicker remedy.
        if self._file_served or self._request is None or not self._request.asked_for_range:
            return super()._may_be_rationed(slot)
        if not super()._may_be_rationed(slot):
            mirror.misses = MISSES_ALLOWED  # It may be `Range` that is refused, so ask without.
        return True

    def _is_request_failure(self, error: Exception) -> bool:
        return not isinstance(error, SinkError) and super()._is_request_failure(error)

    async def _queue(self) -> bool:
        """Wait for a slot. False if another mirror should be asked instead."""
        host, limit = self._mirror.host, self._downloader.give_up_after
        if limit is not None and host.paused_until > monotonic() + limit:
            raise UnavailableError(f"{host.name} asks for a pause")
        can_fail_over = len(self._downloader.mirrors) > 1 or bool(limit and not self._file.held)
        self._mirror.queued += 1
        try:
            granted = await self._acquire(can_fail_over=can_fail_over)
        finally:
            self._mirror.queued -= 1
        if not granted and limit is not None:
            raise UnavailableError(f"{host.name} is failing for other files")
        return granted

    def _take_lease(self) -> bool:
        """False also if the mirror has failed, or was dropped, during the wait for a slot."""
        file, mirror = self._file, self._mirror
        usable = mirror in self._downloader.mirrors and mirror.failed_range in (None, self)
        if not usable or (file.streaming and mirror.ranged is False):
            return False
        usual = self._limits.limiter.range_length(mirror.host, file.scheduler.unread_bytes)
        if mirror.rationed:
            allowed = mirror.host.adaptive_limit.allowed(monotonic())
            usual = max(usual, min(file.scheduler.free_bytes // allowed, _LONGEST_RATIONED_RANGE))
        self._lease = file.scheduler.take(file.lease_length(usual))
        if self._lease is None and mirror.ranged and (speed := mirror.host.speed):
            self._lease = file.scheduler.steal(monotonic(), speed)
        return self._lease is not None

    def _give_back(self) -> None:
        if self._lease is not None:
            self._file.scheduler.give_back(self._lease)
            self._lease = None
