"""A node's files, seen as chunks. To the node's engine, this is its `Peers`.

The engine claims, verifies and publishes each file. This decides when it starts on one, and puts
the bytes into its sink: a large file is open while its chunks arrive, and a small one starts when
its batch is in memory. A chunk is offered to neighbours before its file is verified. They check
their own copies.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from aioresilient._cluster.chunks import Chunk, Piece, bits
from aioresilient._cluster.disk import read_chunk
from aioresilient._engine.peers import partial_path
from aioresilient._engine.sinks.base import Destination, Sink
from aioresilient._model.entry import Entry
from aioresilient._model.paths import printable
from aioresilient._model.ranges import RangeSet
from aioresilient._progress.counters import Counters
from aioresilient._store.placement import Placement
from aioresilient._tasks.group import Group, map_bounded
from aioresilient._tasks.notifier import Notifier
from aioresilient._tasks.pools import read_threads
from aioresilient.errors import DiskError, IntegrityError

_COPIES_AT_ONCE = 8
_SMALL_FILES_AT_ONCE = 64


class _NoLocalCopyError(Exception):
    """The engine has turned to the peers for a file that was only to be copied or linked."""


@dataclass(slots=True)
class _OpenFile:
    sink: Sink
    counters: Counters
    filled: asyncio.Future[None] = field(default_factory=asyncio.Future)
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class ChunkStore:
    def __init__(self, chunks: Sequence[Chunk], placement: Placement, open_files: int) -> None:
        self.chunks = chunks
        self.entries = placement.entries
        self.held = self.wanted = 0
        self.changed = Notifier()
        self.corrupt: dict[int, IntegrityError] = {}
        self.has_lost_chunks = False
        self._layout = placement.layout
        self._open_files = open_files
        self._numbers = {entry.path: file for file, entry in enumerate(placement.entries)}
        self._chunks_of: defaultdict[int, list[int]] = defaultdict(list)
        for number, chunk in enumerate(chunks):
            for piece in chunk:
                self._chunks_of[piece.file].append(number)
        self._large = {file for file, own in self._chunks_of.items() if len(own) > 1}
        self._missing: set[int] = set()
        self._exchanging = False
        self._open: dict[int, _OpenFile] = {}
        self._in_memory: dict[int, memoryview] = {}

    @property
    def ready(self) -> bool:
        """`held` is all that it has, in whole files and in the partial files of earlier calls."""
        to_open = min(self._open_files, len(self._large & self._missing))
        return self._exchanging and len(self._open) >= to_open

    @property
    def is_writing(self) -> bool:
        return bool(self._in_memory) or any(each.writing.locked() for each in self._open.values())

    # What the engine calls.

    async def for_each(
        self,
        destination: Destination,
        missing: Sequence[Entry],
        transfer: Callable[[Entry], Awaitable[None]],
    ) -> None:
        async def copy(entry: Entry) -> None:
            with contextlib.suppress(_NoLocalCopyError):
                await transfer(entry)
                self._missing.discard(self._numbers[entry.path])

        async def receive(file: int) -> None:
            try:
                await transfer(self.entries[file])
            except IntegrityError as error:  # Its other files, and its neighbours, go on.
                self.corrupt[file] = error
            self._missing.remove(file)
            self._open.pop(file, None)
            if self._in_memory.pop(file, None) is None:
                self._update(self._chunks_of[file])

        # Files with the content of another are in no chunk, and are copied at the end.
        twins = [entry for entry in missing if self._numbers[entry.path] not in self._chunks_of]
        own = [entry for entry in missing if self._numbers[entry.path] in self._chunks_of]
        self._missing, self._exchanging = {self._numbers[entry.path] for entry in own}, False
        remote = set(await destination.needing_download(own))
        local = [entry for entry in own if entry not in remote or destination.local_copies(entry)]
        await map_bounded(copy, local, limit=_COPIES_AT_ONCE)

        self._exchanging = True
        self.wanted = bits(self._chunks_of[file][0] for file in self._missing - self._large)
        self._update(range(len(self.chunks)))
        async with Group(limit=1) as group:
            large = sorted(self._large & self._missing)
            await group.start(map_bounded, receive, large, limit=self._open_files)
            while self._missing:
                if self._in_memory:
                    await map_bounded(receive, list(self._in_memory), limit=_SMALL_FILES_AT_ONCE)
                    self.changed.notify()
                else:
                    await self.changed.wait()
        for error in self.corrupt.values():
            raise error
        try:
            await map_bounded(transfer, twins, limit=_COPIES_AT_ONCE)
        except _NoLocalCopyError:
            raise self._lost() from None

    async def fill(self, entry: Entry, sink: Sink, counters: Counters) -> None:
        file = self._numbers[entry.path]
        if file in self._in_memory:
            data = self._in_memory[file]
            await _write_gaps(sink, Piece(file, 0, len(data)), data)
        elif self._exchanging and file in self._large:
            opened = self._open[file] = _OpenFile(sink, counters)
            own = self._chunks_of[file]
            self.wanted |= bits(own)
            try:
                self._update(own)
                self._count(file, opened)
                await opened.filled
            finally:
                self.wanted &= ~bits(own)
        elif entry.size:
            raise _NoLocalCopyError

    # Receiving.

    def is_batch(self, chunk: int) -> bool:
        return self.chunks[chunk][0].file not in self._large

    def lacking(self, chunk: int) -> list[Piece]:
        return [gap for piece in self.chunks[chunk] for gap in self._gaps(piece)]

    async def store(self, chunk: int, parts: Sequence[tuple[Piece, memoryview]]) -> None:
        """Take the missing files of a batch, or one part of a chunk. It returns once written."""
        if not self.wanted >> chunk & 1:
            return
        if not self.is_batch(chunk):
            await self._write(chunk, *parts[0])
            return
        new = {piece.file: data for piece, data in parts if self._gaps(piece)}
        self._in_memory |= new
        self._update([chunk])
        while not self._in_memory.keys().isdisjoint(new):
            await self.changed.wait()

    async def _write(self, chunk: int, piece: Piece, data: memoryview) -> None:
        opened = self._open[piece.file]
        async with opened.writing:  # Two neighbours may send the same chunk.
            try:
                if not opened.filled.done():
                    await _write_gaps(opened.sink, piece, data)
            except OSError as error:  # The engine decides whether to try the file again.
                if not opened.filled.done():
                    opened.filled.set_exception(error)
            else:
                self._count(piece.file, opened)
                self._update([chunk])

    def _count(self, file: int, opened: _OpenFile) -> None:
        written = opened.sink.written.total
        opened.counters.done = max(opened.counters.done, written)
        if written == self.entries[file].size and not opened.filled.done():
            opened.filled.set_result(None)

    def _gaps(self, piece: Piece) -> list[Piece]:
        if piece.file not in self._missing or piece.file in self._in_memory:
            return []
        return _gaps_in(self._open[piece.file].sink, piece) if piece.file in self._open else [piece]

    def _update(self, chunks: Iterable[int]) -> None:
        for chunk in chunks:
            if not self.lacking(chunk):
                self.held |= 1 << chunk
            elif self.held >> chunk & 1:
                raise self._lost()
        self.changed.notify()

    def _lost(self) -> DiskError:
        """The others count on what a node has announced, so only a new round can mend that."""
        self.has_lost_chunks = True
        root = printable(self._layout.root)
        return DiskError(f"files keep vanishing from {root}; find what removes them")

    # Sending.

    async def load(self, chunk: int) -> memoryview:
        pieces = self.chunks[chunk]
        while True:
            unpublished = pieces[0].file in self._open
            try:
                sources = [self._locate(piece.file) for piece in pieces]
                return await read_threads.run(read_chunk, pieces, sources)
            except FileNotFoundError:
                if not unpublished:
                    raise
                await self.changed.wait(0.05)  # It is being published.

    def _locate(self, file: int) -> memoryview | Sequence[str]:
        if file in self._in_memory:
            return self._in_memory[file]
        if file in self._open:
            return [partial_path(self._open[file].sink)]
        if file in self.corrupt:  # It was not kept. Zeros fail on the neighbour as it would have.
            return []
        return self._layout.locations(self.entries[file])


def _gaps_in(sink: Sink, piece: Piece) -> list[Piece]:
    gaps = RangeSet([(piece.start, piece.end)])
    for span in sink.written:
        gaps.remove(*span)
    return [Piece(piece.file, *gap) for gap in gaps]


async def _write_gaps(sink: Sink, piece: Piece, data: memoryview) -> None:
    """No byte is written twice, so that what was hashed is what is published."""
    for _, start, end in _gaps_in(sink, piece):
        await sink.write(data[start - piece.start : end - piece.start], start)
