"""The mirrors that one file is read from, and the choice among them.

A file's own source is a mirror like any other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from aioresilient._model.entry import Entry
from aioresilient._model.failures import TransientError
from aioresilient._model.paths import printable
from aioresilient._model.ranges import RangeSet
from aioresilient._progress.log import logger
from aioresilient._requests.host import Host
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._sources.base import Reader
from aioresilient._sources.table import SourceTable
from aioresilient.errors import NotFoundError, TransferError

_WARN_EVERY = 30.0


@dataclass(slots=True, eq=False)
class Mirror:
    """One URL of a file, and how it has behaved during one download."""

    url: str
    reader: Reader
    host: Host
    name: str | None
    """What its bytes are counted under. None for a local copy, whose bytes count as reused."""
    reply_timeout: float = 0.0
    """The least time to allow it for the start of a reply."""
    random_access: bool = True
    """A range costs it no more than its own bytes. Until that is known, it gets one request."""
    last_resort: bool = False
    """It is asked only while all the others are down."""
    probed: bool = False
    probe_unserved: bool = False
    """Its probe has been sent, and is still open or was refused, as by a one-time link."""
    rationed: bool = False
    """It has refused a request as one too many, so it gets few and long ones."""
    ranged: bool | None = None
    """Whether it honours ranges. None until it has answered, and while its answers disagree."""
    misses: int = 0
    """Ranged replies in a row that lacked the first byte asked for."""
    requests: int = 0
    queued: int = 0
    failed_range: object | None = None
    """From a failure until its next delivery, it gets only the retries of this range."""
    failing_since: float = math.inf
    """Since it last delivered, the first failure that left it with no request open."""
    exceeded_timeout: float = 0.0
    """The longest read timeout that has ended a request since the last progress."""
    delivered: RangeSet = field(default_factory=RangeSet)

    @classmethod
    def at(
        cls, url: str, entry: Entry, sources: SourceTable, limiter: ConnectionLimiter
    ) -> "Mirror":
        source = sources.of(url)
        reader, name = source.reader(url, entry), sources.names.of(url, entry)
        host, last_resort = limiter.host(reader.host), sources.is_last_resort(url, entry)
        return cls(url, reader, host, name, source.reply_timeout, source.random_access, last_resort)

    def unused(self) -> "Mirror":
        """The same URL and reader, for another download."""
        traits = self.reply_timeout, self.random_access, self.last_resort
        return Mirror(self.url, self.reader, self.host, self.name, *traits)

    @property
    def takes_more(self) -> bool:
        return not self.queued and (not self.requests or (bool(self.ranged) and self.random_access))

    @property
    def may_resume(self) -> bool:
        return self.ranged is not False and not self.probe_unserved

    def note_failure(self, error: Exception) -> None:
        self.rationed |= isinstance(error, TransientError) and error.pushback

    def is_down(self, after: float) -> bool:
        """Whether it has failed for `after` seconds, for this file or for all, or pauses longer."""
        host, now = self.host, monotonic()
        since = min(self.failing_since, host.failing_since if now < host.avoid_until else math.inf)
        return since + after <= now or host.paused_until > now + after

    def note_success(self) -> None:
        self.failed_range, self.failing_since = None, math.inf
        self.host.note_success()


def eligible(mirrors: Sequence[Mirror], down_after: float) -> Sequence[Mirror]:
    """Those that may be asked now."""
    preferred = [mirror for mirror in mirrors if not mirror.last_resort]
    if len(preferred) == len(mirrors) or all(mirror.is_down(down_after) for mirror in preferred):
        return mirrors
    return preferred


def best_of(mirrors: Sequence[Mirror]) -> Mirror | None:
    """The mirror that should bring the next range soonest."""
    if len(mirrors) <= 1:
        return mirrors[0] if mirrors else None
    now = monotonic()
    best_rate = max(mirror.host.rate or 1.0 for mirror in mirrors)

    def rank(mirror: Mirror) -> tuple[float, bool, bool, bool, float]:
        host = mirror.host
        load = (len(host.slots) + len(host.queue) + 1) / (host.rate or best_rate)
        ready_at, avoided = max(now, host.paused_until), now < host.avoid_until
        return ready_at, avoided, mirror.ranged is False, not mirror.takes_more, load

    return min(mirrors, key=rank)


def log_failover(mirror: Mirror, path: str, reason: Exception) -> None:
    """A host that fails thousands of files is worth a warning now and then, not one for each."""
    host, now = mirror.host, monotonic()
    warn = not isinstance(reason, NotFoundError)
    if warn and isinstance(reason, TransferError):
        warn = now >= host.warned_until
        if warn:
            host.warned_until = now + _WARN_EVERY
    log = logger.warning if warn else logger.info
    log("Trying another mirror for %s: %s", printable(path), reason)
