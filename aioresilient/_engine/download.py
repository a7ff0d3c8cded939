"""One download of one file, from chosen mirrors into a sink: read, verify, publish."""

from dataclasses import replace
from types import TracebackType
from typing import NamedTuple, Self

from aioresilient._engine.failover import Candidate
from aioresilient._engine.ranges.downloader import RangeDownloader
from aioresilient._engine.ranges.small import SmallFileRequest
from aioresilient._engine.ranges.state import DownloadState
from aioresilient._engine.sinks.base import FileClaim, LocalCopy, Sink
from aioresilient._model.entry import SMALL, Entry
from aioresilient._model.failures import DigestMismatchError, SourceChangedError
from aioresilient._model.ranges import RangeSet
from aioresilient._progress.counters import Counters
from aioresilient._progress.log import logger
from aioresilient._requests.retrying import RequestLimits
from aioresilient._store.layout import ContentId
from aioresilient._tasks.group import Group

_BACKGROUND_TASKS = 8


class Suspect(NamedTuple):
    """A mirror that gave some bytes of a file whose digest came out wrong."""

    name: str
    delivered: RangeSet
    fingerprint: bytes


class Download:
    """Leaving its `async with` before `publish` aborts the sink."""

    def __init__(
        self,
        entry: Entry,
        claim: FileClaim,
        candidate: Candidate,
        counters: Counters,
        limits: RequestLimits,
        suspects: list[Suspect],
    ) -> None:
        """`suspects` passes from each download of a file to the next."""
        self._entry = entry if candidate.split else replace(entry, split=False)
        self._claim = claim
        self._candidate = candidate
        self._counters = counters
        self._limits = limits
        self._suspects = suspects
        self._size = entry.size
        self._sink: Sink | None = None
        """None to the end if the destination turns out to hold the current version."""
        self._published = False
        self._background: Group | None = None
        """For the sink's tasks. Thousands of small files come and go without needing one."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self._background is not None:
                await self._background.__aexit__(kind, error, traceback)
        finally:
            if self._sink is not None and not self._published:
                wrong = isinstance(error, SourceChangedError | DigestMismatchError)
                if wrong and (reuse := self._candidate.reuse):
                    wrong = False  # Blame the other versions first, and keep what was fetched.
                    for start, end in reuse.shared:
                        self._sink.written.remove(start, end)
                await self._sink.abort(keep=not wrong)

    async def read_ranges(self) -> None:
        """Write into the sink all that it lacks."""
        entry, candidate, known = self._entry, self._candidate, self._claim.known
        if resumed := await self._claim.resume(candidate.identity):
            await self._use(resumed)
        elif entry.size == 0 or (entry.size is not None and entry.digest is not None):
            # Any other file's sink is made when its first reply has told its size and version.
            start = await self._read_if_small()
            sink = await self._create_sink(entry.size, None if entry.digest else entry.version)
            if start:
                await sink.write(start, 0)
            if len(start) == entry.size:
                return
        await self._open_background()  # Here, since the task of any range may create the sink.
        current = known if known and known.identity == candidate.identity else None
        file = DownloadState(entry, self._counters, self._create_sink, known_version=current)
        if self._sink is not None:
            file.start_from(self._sink)
        mirrors, limit = candidate.mirrors, candidate.give_up_after
        fetch = RangeDownloader(self._limits, file, mirrors, give_up_after=limit).run
        await (candidate.reuse.beside(fetch, file) if candidate.reuse else fetch())
        self._size = file.size

    async def verify(self) -> None:
        expected, sink = self._entry.digest, self._sink
        if expected is None or sink is None:
            return
        if (actual := await sink.digest()) != expected.hex:
            givers = [mirror for mirror in self._candidate.mirrors if mirror.delivered]
            if len(givers) > 1:
                self._suspects[:] = [
                    Suspect(
                        each.reader.name, each.delivered, await sink.fingerprint(each.delivered)
                    )
                    for each in givers
                ]
            names = " and ".join(mirror.reader.name for mirror in givers) or self._entry.path
            found = replace(expected, hex=actual)
            raise DigestMismatchError(f"the bytes from {names} have {found} and not {expected}")
        for name, delivered, fingerprint in self._suspects:
            if fingerprint != await sink.fingerprint(delivered):
                logger.warning("%s sent wrong bytes, which another mirror has made good", name)

    async def publish(self) -> LocalCopy:
        if self._sink is None:
            return LocalCopy(self._claim.paths, self._size, self._claim.known)
        assert self._size is not None
        await self._sink.commit(self._size)
        self._published = True
        return LocalCopy(self._claim.paths, self._size, self._sink.content)

    async def _read_if_small(self) -> memoryview:
        """As much of a small file as one request without a range brings."""
        size, candidate = self._entry.size or 0, self._candidate
        plain = len(candidate.mirrors) == 1 and not candidate.alone
        if not (0 < size <= SMALL and plain) or self._limits.limiter.max_rate:
            return memoryview(b"")
        [mirror] = candidate.mirrors
        data = await SmallFileRequest(self._limits, mirror, self._entry, self._counters).read()
        mirror.delivered.add(0, len(data))
        return data

    async def _create_sink(self, size: int | None, version: str | None) -> Sink:
        content = self._candidate.copy_of or ContentId(self._candidate.identity, version)
        return await self._use(await self._claim.create(content, size))

    async def _use(self, sink: Sink) -> Sink:
        self._sink = sink
        for work in sink.background:
            await (await self._open_background()).start(work)
        return sink

    async def _open_background(self) -> Group:
        if self._background is None:
            self._background = await Group(limit=_BACKGROUND_TASKS).__aenter__()
        return self._background
