"""One version of one file, during its download: its size, its missing bytes and its sink."""

from collections.abc import Awaitable, Callable

from aioresilient._engine.sinks.base import BoundedSink, Sink
from aioresilient._engine.sinks.window import Window
from aioresilient._model.entry import SMALL, Entry
from aioresilient._model.failures import SizeMismatchError, SourceChangedError
from aioresilient._model.overlap import OverlapCheck
from aioresilient._model.ranges import ByteRange
from aioresilient._model.scheduler import ENDLESS, Scheduler
from aioresilient._progress.counters import Counters
from aioresilient._sources.base import Reply
from aioresilient._store.layout import ContentId


class SinkError(Exception):
    """Wraps a sink's error while it passes the retry of a range, so that no mirror is blamed."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class DownloadState:
    def __init__(
        self,
        entry: Entry,
        counters: Counters,
        open_sink: Callable[[int | None, str | None], Awaitable[Sink]],
        *,
        known_version: ContentId | None = None,
        part: ByteRange | None = None,
    ) -> None:
        self.entry = entry
        self.counters = counters
        self.size = entry.size
        self.version: str | None = None
        self.weak = False
        """Other bytes may come under the same version, so replies are never joined."""
        self.overlap = OverlapCheck()
        self.scheduler = Scheduler(entry.size)
        self.sink: Sink | None = None
        """Unless it was open before, it is made when the first reply has told size and version."""
        self.known_version = known_version
        """That of the file that the destination holds already."""
        self.unchanged = False
        self.streaming = False
        """A reply with the whole file is being read."""
        self.held = 0
        """How many bytes the sink holds."""
        self._open_sink = open_sink
        self._sized_by: str | None = None
        self._skipped = 0
        self._part = part
        if part is not None:
            self.scheduler.skip([(0, part[0]), (part[1], ENDLESS)])

    def start_from(self, sink: Sink) -> None:
        """Use a sink that is open already, and read only what it lacks."""
        self.sink = sink
        self.version = sink.content.version if self.entry.digest is None else None
        self.known_version = None
        if sink.size is not None:
            self.set_size(sink.size)
        spans = list(sink.written)
        if self.entry.digest is None and spans == [(0, sink.size)]:
            spans = [(0, spans[0][1] - 1)]  # So that the source is asked if it is still current.
        self.scheduler.skip(spans)
        self.held = sum(end - start for start, end in spans)
        self.counters.done = max(self.counters.done, self.held)

    def set_size(self, size: int) -> None:
        self.size = self.counters.size = size
        self.scheduler.cut_off(size)

    @property
    def complete(self) -> bool:
        # A lease's last bytes count as read while their write is still under way.
        return (self.unchanged or self.scheduler.complete) and not self.scheduler.has_leases

    @property
    def window(self) -> Window | None:
        return self.sink.window if isinstance(self.sink, BoundedSink) else None

    @property
    def has_room(self) -> bool:
        """Whether the sink could take the bytes of one more request now."""
        if (window := self.window) is None or window.end >= (self.size or ENDLESS):
            return True
        return self.scheduler.has_free_before(window.end)

    @property
    def small(self) -> bool:
        return self.size is not None and self.size <= SMALL

    @property
    def identified(self) -> bool:
        """Whether two replies can be told to be of one version."""
        return self.entry.digest is not None or (self.version is not None and not self.weak)

    @property
    def resumable(self) -> bool:
        """Whether a request may be ended early, for another to go on from there."""
        return self.entry.split and self.identified

    @property
    def divisible(self) -> bool:
        """Whether several requests may run at once."""
        large = self.size is not None and not self.small and self._part is None
        return large and self.sink is not None and self.resumable

    @property
    def asks_for_whole(self) -> bool:
        whole = self.small or not self.entry.split or self._is_opaque
        return self.known_version is None and whole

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
            self.version, self.weak = reply.version, reply.weak
        known, self.known_version = self.known_version, None
        if known is not None and known.describes(reply.version, reply.size):
            self.unchanged = True
            self.size = reply.size
            return False
        if self.size is None and reply.size is not None:
            self.set_size(reply.size)
            self._sized_by = name
        if self.sink is None:
            try:
                self.sink = await self._open_sink(self.size, self.version)
            except Exception as error:
                raise SinkError(error) from error
        return True

    def _check(self, reply: Reply, name: str) -> None:
        if reply.weak and self.version is not None and not self.weak:
            raise SourceChangedError(f"{name} has a weak validator, which cannot show a change")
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
            raise SinkError(error) from error
        self.held += len(data)
        self.counters.moved += len(data)
        self.counters.done = max(self.counters.done, self.held)
        if not self.identified:
            self.overlap.note(data, offset)

    def note_skipped(self, position: int) -> int:
        """Reading past known bytes is progress the first time. Say how much."""
        gained, self._skipped = max(0, position - self._skipped), max(self._skipped, position)
        return gained
