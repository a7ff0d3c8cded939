"""One range from one mirror, under the retry policy. `downloader` says how failures are shared."""

import asyncio
from abc import ABC, abstractmethod
from time import monotonic

from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._engine.ranges.request import MISSES_ALLOWED, RangeRequest
from aioresilient._engine.ranges.state import DownloadState, SinkError
from aioresilient._model.scheduler import Lease
from aioresilient._requests.host import Slot, SlotOwner
from aioresilient._requests.retrying import RequestLimits, RequestRetry
from aioresilient._tasks.notifier import Notifier
from aioresilient.errors import UnavailableError

_LONGEST_RATIONED_RANGE = 256 << 20


class RangeOwner(SlotOwner, ABC):
    """What the ranges of one file share."""

    limits: RequestLimits
    file: DownloadState
    mirrors: list[Mirror]
    give_up_after: float | None
    changed: Notifier

    @abstractmethod
    def next_mirror(self, asking: "RetriedRange | None" = None) -> Mirror | None: ...

    @abstractmethod
    def has_ranges(self) -> bool: ...


class RetriedRange(RequestRetry):
    """The attempts at one range from one mirror. Each leases the lowest bytes that are missing."""

    def __init__(self, downloader: RangeOwner, mirror: Mirror) -> None:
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
        self._gained = 0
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
            on_progress=downloader.changed.notify,
            has_ranges=downloader.has_ranges,
            to_the_end=not mirror.random_access and len(downloader.mirrors) == 1,
        )
        mirror.requests += 1
        downloader.changed.notify()
        try:
            await request.run(self.read_timeout(mirror.exceeded_timeout))
        finally:
            mirror.requests -= 1
            self._gained += request.gained
            self._ended_beside_others += bool(mirror.requests)
            downloader.changed.notify()
        mirror.failed_range = None

    @property
    def own_progress(self) -> int:
        return self._gained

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
