"""Which of a file's mirrors to try next. This is a choice of where; the retry policy says when.

Local copies come first. With a digest, all mirrors then share the file, at first with any other
version of it that is here. If that gives wrong bytes, each is tried alone, which shows which is at
fault. Without a digest nothing could show that, so mirrors are only ever tried alone.

One attempt goes through the mirrors once. If any deserves another turn, the attempt ends in a
`RestartError`, for the policy to judge.
"""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import monotonic

from aioresilient._engine.ranges.mirror import Mirror, log_failover
from aioresilient._engine.reuse import Reuse
from aioresilient._engine.sinks.base import FileClaim, LocalCopy
from aioresilient._model.entry import Entry
from aioresilient._model.failures import (
    ContentError,
    MirrorsFailedError,
    RestartError,
    StaleListingError,
)
from aioresilient._model.paths import printable
from aioresilient._progress.log import logger
from aioresilient._requests.retrying import RequestLimits
from aioresilient._sources.base import Decoding, listed_version
from aioresilient._sources.table import SourceTable
from aioresilient._store.layout import ContentId, identity_of
from aioresilient.errors import (
    AccessDeniedError,
    DiskError,
    NotFoundError,
    TransferError,
    UnavailableError,
)

_ATTEMPTS = 3
"""The last is by one plain request, which also serves where ranges come wrong."""


@dataclass(slots=True)
class Candidate:
    """The mirrors of one download."""

    mirrors: list[Mirror]
    identity: str
    """Names the bytes that they should give."""
    copy_of: ContentId | None = None
    """What the bytes are, if the mirror is a local copy."""
    reuse: Reuse | None = None
    """Other versions of the file give some of its ranges."""
    alone: bool = False
    split: bool = True
    give_up_after: float | None = None


class Failover:
    def __init__(
        self,
        entry: Entry,
        copies: Sequence[LocalCopy],
        sources: SourceTable,
        limits: RequestLimits,
        reuse: Reuse | None = None,
    ) -> None:
        self._entry = entry
        self._copies = copies
        self._reuse = reuse
        self._sources = sources
        self._limits = limits
        self._attempt = 1
        self._untried: deque[str] | None = None
        """The URLs that this attempt has yet to try alone. None until it has come to that."""
        self._try_again: list[str] = []
        self._worst: ContentError | TransferError | None = None
        self._unlogged: tuple[Mirror, Exception] | None = None
        self._logged: set[str] = set()

    def candidates(self, claim: FileClaim) -> Iterator[Candidate]:
        """Those of one attempt. Each is to be tried within `on_failure`."""
        if self._copies:
            yield from self._local_candidates()
            self._copies = ()
        yield from self._remote_candidates(claim)

    def _remote_candidates(self, claim: FileClaim) -> Iterator[Candidate]:
        entry = self._entry
        if self._reuse is not None:
            yield Candidate(self._all_mirrors(), str(entry.digest), reuse=self._reuse)
            self._reuse = None
        if self._untried is None and entry.digest is not None:
            mirrors = self._all_mirrors()
            yield Candidate(list(mirrors), str(entry.digest))
            mirrors.sort(key=lambda mirror: (mirror.last_resort, mirror.delivered.total))
            self._try_again = [mirror.url for mirror in mirrors]
            return
        if self._untried is None:
            self._untried = deque(self._best_first(claim))
        while self._untried:
            self._log_last_failure()
            yield self._alone(self._untried[0])
            self._untried.popleft()

    @contextlib.contextmanager
    def on_failure(self, candidate: Candidate) -> Iterator[None]:
        """Swallow a failure that the next candidate may make good."""
        try:
            yield
        except (ContentError, TransferError) as failure:
            if candidate.copy_of is not None and isinstance(failure, ContentError | NotFoundError):
                return
            if candidate.reuse is not None and isinstance(failure, ContentError):
                logger.info("Not reusing %s: %s", printable(self._entry.path), failure)
                return
            if isinstance(failure, DiskError):
                raise
            if not candidate.alone and not isinstance(failure, ContentError):
                raise
            self._note_failure(candidate, failure)

    def exhausted(self) -> Exception:
        """The error of an attempt whose candidates have all failed."""
        worst = self._worst
        assert worst is not None
        self._untried, self._try_again = deque(self._try_again), []
        self._attempt += 1
        if not self._untried:
            return worst.final if isinstance(worst, RestartError) else worst
        return worst if isinstance(worst, RestartError) else MirrorsFailedError(str(worst), worst)

    def _note_failure(self, candidate: Candidate, failure: ContentError | TransferError) -> None:
        mirror, wrong = candidate.mirrors[0], isinstance(failure, ContentError)
        if wrong and listed_version(self._entry, mirror.url):
            raise StaleListingError(str(failure)) from None
        cut_short = candidate.give_up_after is not None and isinstance(failure, UnavailableError)
        if candidate.alone and (self._attempt < _ATTEMPTS if wrong else cut_short):
            self._try_again.append(mirror.url)
        if self._worst is None or _rank(failure) >= _rank(self._worst):
            self._worst = failure
        self._unlogged = mirror, failure

    def _log_last_failure(self) -> None:
        """Only once something else is being tried. Or else the failure is raised."""
        if self._unlogged is None:
            return
        (mirror, failure), self._unlogged = self._unlogged, None
        if not isinstance(failure, ContentError):
            log_failover(mirror, self._entry.path, failure)
        elif str(failure) not in self._logged:
            self._logged.add(str(failure))
            logger.warning("Fetching %s again: %s", printable(self._entry.path), failure)

    def _local_candidates(self) -> Iterator[Candidate]:
        digest = self._entry.digest
        for copy in self._copies:
            if content := copy.content or (digest and ContentId(str(digest))):
                for path in copy.paths:
                    mirror = replace(self._mirror(path), name=None)
                    yield Candidate([mirror], content.identity, copy_of=content)

    def _alone(self, url: str) -> Candidate:
        assert self._untried is not None
        digest, mirror = self._entry.digest, self._mirror(url)
        first_turn = self._attempt == (2 if digest else 1)
        if digest and first_turn and isinstance(mirror.reader, Decoding):
            mirror.reader.decodes = False  # The first attempt's guess may have been the fault.
        can_fail_over = first_turn and len(self._sources.online_urls(self._entry)) > 1
        return Candidate(
            [mirror],
            identity_of(digest, url),
            alone=True,
            split=self._attempt < _ATTEMPTS,
            give_up_after=self._limits.timeouts.failover if can_fail_over else None,
        )

    def _best_first(self, claim: FileClaim) -> list[str]:
        """A mirror whose bytes are here in part comes first, and a failing one last.

        One that gave the whole file does not, or its stale copy would hide a change of the source.
        """
        begun, now = claim.unfinished, monotonic()

        def rank(url: str) -> tuple[bool, bool, bool]:
            mirror = self._mirror(url)
            host = mirror.host
            failing = now < max(host.avoid_until, host.paused_until)
            return mirror.last_resort, failing, bool(begun) and identity_of(None, url) not in begun

        return sorted(self._sources.required_urls(self._entry), key=rank)

    def _all_mirrors(self) -> list[Mirror]:
        return [self._mirror(url) for url in self._sources.required_urls(self._entry)]

    def _mirror(self, url: str) -> Mirror:
        return Mirror.at(url, self._entry, self._sources, self._limits.limiter)


def _rank(failure: Exception) -> int:
    """How much a failure says about why no mirror could give the file."""
    if isinstance(failure, ContentError):
        return 3
    if isinstance(failure, AccessDeniedError):
        return 2
    return 0 if isinstance(failure, NotFoundError) else 1
