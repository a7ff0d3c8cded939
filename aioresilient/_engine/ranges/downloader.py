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

from time import monotonic

from aioresilient._engine.ranges.mirror import Mirror, best_of, eligible, log_failover
from aioresilient._engine.ranges.probe import RangeProbe
from aioresilient._engine.ranges.retried import RangeOwner, RetriedRange
from aioresilient._engine.ranges.state import DownloadState, SinkError
from aioresilient._model.failures import SizeMismatchError
from aioresilient._requests.retrying import RequestLimits
from aioresilient._tasks.group import Group
from aioresilient._tasks.notifier import Notifier
from aioresilient.errors import AccessDeniedError, NotFoundError, TransferError, UnavailableError

_WORTH_A_PROBE = 2 << 20
_BELOW_MAX_RATE_FOR = 0.25


class RangeDownloader(RangeOwner):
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
        self.changed.notify()

    def next_mirror(self, asking: RetriedRange | None = None) -> Mirror | None:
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

    def _best_mirror(self, asking: RetriedRange | None) -> Mirror | None:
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
