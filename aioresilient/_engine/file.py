"""One file of a transfer, under the retry policy."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Self

from aioresilient._engine.download import Download, Suspect
from aioresilient._engine.failover import Candidate, Failover
from aioresilient._engine.reuse import Reuse
from aioresilient._engine.sinks.base import Destination, FileClaim, ForwardingDestination, LocalCopy
from aioresilient._model.entry import Entry
from aioresilient._model.failures import ContentError, DestinationError, MirrorsFailedError
from aioresilient._model.paths import printable
from aioresilient._progress.counters import Counters
from aioresilient._requests.open_files import OpenFileLimit
from aioresilient._requests.restart import Restart
from aioresilient._requests.retrying import RequestLimits
from aioresilient._sources.table import SourceTable

_RESTARTS_THE_FILE = (ContentError, DestinationError, MirrorsFailedError)


class FileTransfer:
    """What lasts from one attempt at a file to the next."""

    def __init__(
        self,
        entry: Entry,
        destination: Destination,
        copies: Sequence[LocalCopy],
        sources: SourceTable,
        limits: RequestLimits,
        reuse: Reuse | None = None,
    ) -> None:
        self.entry = entry
        self.counters = Counters(entry.size)
        self.failover = Failover(entry, copies, sources, limits, reuse)
        self._destination = destination
        forwarding = isinstance(destination, ForwardingDestination)
        self._read_counters = _ReadCounters(self.counters) if forwarding else self.counters
        self._sources = sources
        self._limits = limits
        self._suspects: list[Suspect] = []

    async def run(
        self, attempt: Callable[[Self], Awaitable[LocalCopy]], open_files: OpenFileLimit
    ) -> LocalCopy:
        release = await open_files.acquire(self.entry)
        try:
            return await self.retry(attempt)
        finally:
            release()

    def retry(self, attempt: Callable[[Self], Awaitable[LocalCopy]]) -> Awaitable[LocalCopy]:
        """Call `attempt`, and again after wrong bytes or a failure of the destination."""
        policy, name = self._limits.restart_policy, printable(self.entry.path)
        restart = Restart(policy, _RESTARTS_THE_FILE, self.counters, name)
        return restart.run(partial(attempt, self))

    def asks_as(self, other: Self) -> bool:
        """Whether both would make the same requests, with the same credentials."""
        return self._sources.request_key(self.entry) == other._sources.request_key(other.entry)

    def claim(self) -> AbstractAsyncContextManager[FileClaim]:
        return self._destination.claim(self.entry, self.counters)

    def download(self, claim: FileClaim, candidate: Candidate) -> Download:
        counters = self._read_counters
        return Download(self.entry, claim, candidate, counters, self._limits, self._suspects)


class _ReadCounters(Counters):
    """For reads whose bytes are not progress yet. Their retries and waits do show."""

    def __init__(self, shown: Counters) -> None:
        super().__init__(shown.size)
        self._shown = shown
        self._passed_on = 0

    def wait(self, why: str, seconds: float) -> None:
        self._shown.wait(why, seconds)
        self._shown.retries += self.retries - self._passed_on
        self._passed_on = self.retries
