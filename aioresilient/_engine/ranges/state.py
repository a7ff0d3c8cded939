"""One version of one file, as it is put together: its size, its missing bytes and its sink."""

from collections.abc import Awaitable, Callable

from aioresilient._engine.ranges.scheduler import ENDLESS, Scheduler
from aioresilient._engine.sinks import DiskSink, Sink
from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.ranges import ByteRange
from aioresilient._progress.tracker import Counters
from aioresilient._sources.base import Reply
from aioresilient._store.claim import SMALL

OVERLAP = 256
"""Bytes that are read again after a cut, where nothing else could show that the file changed."""


class SizeMismatchError(Exception):
    """A place holds a file of another size than the one that is wanted."""


class Stop(Exception):
    """Carries the destination's error past the rules that retry a source's."""


class Assembly:
    def __init__(
        self,
        entry: Entry,
        tally: Counters,
        open_sink: Callable[[int | None, str | None], Awaitable[Sink]],
        *,
        known_version: str | None = None,
        part: ByteRange | None = None,
    ) -> None:
        self.entry = entry
        self.tally = tally
        self.size = entry.size
        self.version: str | None = None
        self.scheduler = Scheduler(entry.size)
        self.sink: Sink | None = None
        """Made when the first reply has told the size and the version."""
        self.known_version = known_version
        """That of the file that the destination holds already."""
        self.unchanged = False
        self.following = False
        """A stream of the whole file is open."""
        self.held = 0
        self._open_sink = open_sink
        self._sized_by: str | None = None
        self._passed = 0
        self._tail = b""
        self._tail_end = 0
        self._part = part
        if part is not None:
            self.scheduler.skip([(0, part[0]), (part[1], ENDLESS)])

    def resume(self, sink: DiskSink, size: int | None, version: str | None) -> None:
        self.sink = sink
        self.version = version if self.entry.digest is None else None
        self.known_version = None
        if size is not None:
            self.set_size(size)
        spans = list(sink.written)
        if self.entry.digest is None and spans == [(0, size)]:
            spans = [(0, spans[0][1] - 1)]  # So that the source is asked if it is still current.
        self.scheduler.skip(spans)
        self.held = sum(end - start for start, end in spans)
        self.tally.done = max(self.tally.done, self.held)

    async def start_with(self, data: memoryview) -> None:
        """Take first bytes that have been read, and counted, already."""
        assert self.sink is not None
        await self.sink.write(data, 0)
        self.scheduler.skip([(0, len(data))])
        self.held = len(data)

    def set_size(self, size: int) -> None:
        self.size = self.tally.size = size
        self.scheduler.cut_off(size)

    @property
    def complete(self) -> bool:
        return self.unchanged or self.scheduler.complete

    @property
    def identified(self) -> bool:
        """Whether two replies can be told to be of one version."""
        return self.entry.digest is not None or self.version is not None

    @property
    def resumable(self) -> bool:
        """Whether a stream may be ended early, for another to go on from there."""
        return self.entry.split and self.identified

    @property
    def divisible(self) -> bool:
        return self.size is not None and isinstance(self.sink, DiskSink) and self.resumable

    @property
    def asks_for_whole(self) -> bool:
        small = self.size is not None and self.size <= SMALL
        return self.known_version is None and (small or not self.entry.split or self._is_opaque)

    @property
    def _is_opaque(self) -> bool:
        """Its source has answered, and told neither a size nor a version."""
        return self.size is None and self.sink is not None and not self.identified

    def lease_length(self, usual: int) -> int:
        if self.known_version is not None:
            return 1
        if self._part is not None:
            return ENDLESS
        if self.size is None and self.asks_for_whole:
            return 1 << 40  # More than any file, and not too much for a server to parse.
        if self.size is None or (self.sink is None and not self.asks_for_whole):
            return max(usual, SMALL)
        return usual if self.divisible else ENDLESS

    async def accept(self, reply: Reply, name: str) -> bool:
        """Check a reply against what is known, and learn from it. False if nothing is needed."""
        self._check(reply, name)
        if self.entry.digest is None and self.version is None and self.sink is None:
            self.version = reply.version
        known, self.known_version = self.known_version, None
        if known is not None and known == reply.version:
            self.unchanged = True
            self.size = reply.size
            return False
        if self.size is None and reply.size is not None:
            self.set_size(reply.size)
            self._sized_by = name
        if self.sink is None:
            await self.open_sink()
        return True

    async def open_sink(self) -> None:
        try:
            self.sink = await self._open_sink(self.size, self.version)
        except Exception as error:
            raise Stop from error

    def _check(self, reply: Reply, name: str) -> None:
        changed = self.version not in (None, reply.version)
        if reply.size is not None and self.size is None:
            changed |= reply.size < self.held
        elif reply.size is not None and reply.size != self.size:
            has = f"{name} has {reply.size:,} bytes"
            if self.entry.size is not None:
                raise SizeMismatchError(f"{has} and not {self.size:,}")
            if self._sized_by not in (None, name):
                raise SourceChangedError(f"{has}, but {self._sized_by} has {self.size:,}")
            changed = True
        if changed:
            raise SourceChangedError(f"{name} changed while it was being read")

    async def write(self, data: memoryview, offset: int) -> None:
        assert self.sink is not None
        try:
            await self.sink.write(data, offset)
        except Exception as error:
            raise Stop from error
        self.held += len(data)
        self.tally.moved += len(data)
        self.tally.done = max(self.tally.done, self.held)
        if not self.identified:
            self._tail = (self._tail + data[-OVERLAP:])[-OVERLAP:]
            self._tail_end = offset + len(data)

    def agrees_with(self, data: memoryview, start: int) -> bool:
        """Whether bytes that came again are those that came last, as far as they overlap."""
        shift = self._tail_end - len(self._tail) - start
        again, before = data[max(0, shift) :], self._tail[max(0, -shift) :]
        return again[: len(before)] == before[: len(again)]

    def note_passed(self, position: int) -> int:
        """Reading past known bytes is progress the first time. Say how much."""
        gained, self._passed = max(0, position - self._passed), max(self._passed, position)
        return gained
