"""A node's files, written and read in chunks, through the same store as a single machine's.

A large file is claimed and preallocated at the start, and a small one when its batch arrives. Each
byte is written once, so what was hashed is what is published. A file that fails its digest is not
published, but its chunks stay on offer until the round ends: neighbours count on what was
announced, and check their own copies.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy
from numpy.typing import NDArray

from aioresilient._cluster.chunks import Chunk, Piece, length
from aioresilient._engine.sinks.disk_claim import Batches, DiskClaim
from aioresilient._engine.sinks.partial_file import PartialFileSink
from aioresilient._model.entry import Entry
from aioresilient._model.paths import quoted
from aioresilient._model.ranges import RangeSet
from aioresilient._progress.counters import Counters
from aioresilient._store.claim import Claim, SmallFile, publish_all
from aioresilient._store.layout import ContentId, identity_of
from aioresilient._store.partial import PartialFile
from aioresilient._tasks.group import map_bounded
from aioresilient._tasks.pools import disk_threads, read_threads
from aioresilient.errors import IntegrityError
from aioresilient.integrations.ray._site import Site

Load = Sequence[tuple[Piece, memoryview]]

_OPEN_AT_ONCE = 64


@dataclass(slots=True)
class _Unfinished:
    sink: PartialFileSink
    path: str
    full: asyncio.Event = field(default_factory=asyncio.Event)
    publishing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Shelf:
    def __init__(self, site: Site, chunks: list[Chunk], missing: set[int]) -> None:
        self.chunks = chunks
        self.missing = missing
        self.spoiled: dict[int, IntegrityError] = {}
        self._site = site
        self._claims: list[Claim] = []
        self._large: dict[int, _Unfinished] = {}
        self._writing: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._one_batch = asyncio.Lock()

    async def claim(
        self,
        large: set[int],
        tally: Counters,
        on_rival: Callable[[], None],
        spawn: Callable[[Any], object],
    ) -> None:
        site, fresh = self._site, self._site.context.request.fresh
        timeouts = site.context.shared.requests.timeouts
        # Every call takes its locks in the same order, so no two can wait for each other.
        for file in sorted(large & self.missing, key=lambda f: site.layout.key(site.entries[f])):
            entry = site.entries[file]
            claim, size = Claim(site.layout, entry, fresh=fresh), entry.size or 0
            self._claims.append(claim)
            if await site.call(claim.attempt, size=size):
                on_rival()
                await DiskClaim(claim, Batches(), tally, timeouts).__aenter__()
            if claim.present:
                self.missing.discard(file)
                continue
            async with site.disk(size):
                partial = await disk_threads.run(
                    _open, claim, undo=lambda p: p.release(p.checkpoint)
                )
            sink = PartialFileSink(claim, partial, _content(entry), timeouts)
            self._large[file] = _Unfinished(sink, partial.path)
            for work in sink.background:
                spawn(work())
            self._note_if_full(file)

    def is_large(self, file: int) -> bool:
        return file in self._large

    def lacking(self, chunk: int) -> list[Piece]:
        return [gap for piece in self.chunks[chunk] for gap in self._gaps(piece)]

    def _gaps(self, piece: Piece) -> list[Piece]:
        if piece.file not in self.missing:
            return []
        if piece.file not in self._large:
            return [piece]
        gaps, written = RangeSet([piece[1:]]), self._large[piece.file].sink.written
        position = piece.start
        while position < piece.end and (span := written.first_from(position)):
            gaps.remove(*span)
            position = span[1]
        return [Piece(piece.file, *gap) for gap in gaps]

    def unpack(self, chunk: int, data: memoryview) -> Load:
        load, at = [], 0
        for piece in self.chunks[chunk]:
            load.append((piece, data[at : (at := at + piece.end - piece.start)]))
        return load

    async def store(self, chunk: int, load: Load) -> None:
        async with self._writing[chunk]:
            wanted = [
                (gap, data[gap.start - piece.start : gap.end - piece.start])
                for piece, data in load
                for gap in self._gaps(piece)
            ]
            if wanted and wanted[0][0].file not in self._large:
                await self._store_batch(wanted)
                return
            for gap, data in wanted:
                async with self._site.disk(len(data)):
                    await self._large[gap.file].sink.write(data, gap.start)
                self._note_if_full(gap.file)

    def _note_if_full(self, file: int) -> None:
        if self._large[file].sink.written.prefix == self._site.entries[file].size:
            self._large[file].full.set()

    async def _store_batch(self, load: Load) -> None:
        async with self._one_batch:
            for at in range(0, len(load), _OPEN_AT_ONCE):
                some = load[at : at + _OPEN_AT_ONCE]
                size = length(piece for piece, _ in some)
                self.spoiled |= await self._site.call(self._publish_small, some, size=size)
                self.missing -= {piece.file for piece, _ in some}

    def _publish_small(self, load: Load) -> dict[int, IntegrityError]:
        """The bytes are here already, so there is nothing to save by waiting for a rival."""
        spoiled = {}
        files: list[SmallFile] = []
        with contextlib.ExitStack() as claims:
            for (file, _, _), data in load:
                entry = self._site.entries[file]
                if entry.digest is not None:
                    hasher = entry.digest.hasher(entry.size)
                    hasher.update(data)
                    if error := _mismatch(entry, hasher.hexdigest()):
                        spoiled[file] = error
                        continue
                claim = Claim(self._site.layout, entry)
                claims.callback(claim.release)
                if claim.attempt() is None:
                    for leftover in claim.leftovers:
                        leftover.remove()
                if not claim.present:
                    files.append((claim, data, _content(entry)))
            if failure := next(filter(None, publish_all(files)), None):
                raise failure
        return spoiled

    async def publish_large(self) -> None:
        """Verify and publish each large file as soon as it is full."""
        await map_bounded(self._publish, list(self._large), limit=max(1, len(self._large)))

    async def _publish(self, file: int) -> None:
        entry, large = self._site.entries[file], self._large[file]
        size = entry.size or 0
        await large.full.wait()
        async with self._site.disk(size):
            actual = entry.digest and await large.sink.digest()
            if actual and (error := _mismatch(entry, actual)):
                self.spoiled[file] = error
            else:
                async with large.publishing:
                    await large.sink.commit(size)
        self.missing.discard(file)

    async def load(self, chunk: int) -> NDArray[numpy.uint8]:
        """As an array, which Ray hands to a receiver without another copy."""
        pieces = self.chunks[chunk]
        async with self._site.disk(length(pieces)):
            with contextlib.suppress(FileNotFoundError):
                return await read_threads.run(self._load, pieces)
        # In the Hub's cache, a file is under no name of ours between its rename and its link.
        if large := self._large.get(pieces[0].file):
            async with large.publishing:
                pass
        async with self._site.disk(length(pieces)):
            return await read_threads.run(self._load, pieces)

    def _load(self, pieces: Chunk) -> NDArray[numpy.uint8]:
        array = numpy.zeros(length(pieces), numpy.uint8)
        view = array.data
        for file, start, end in pieces:
            unpublished = [self._large[file].path] if file in self._large else []
            if unpublished or file not in self.spoiled:  # A spoiled small file was not kept.
                with self._site.opened(self._site.entries[file], *unpublished) as source:
                    source.seek(start)
                    source.readinto(view[: end - start])
            view = view[end - start :]
        return array

    async def close(self) -> None:
        await asyncio.gather(
            *(large.sink.abort(keep=f not in self.spoiled) for f, large in self._large.items()),
            return_exceptions=True,
        )
        for claim in self._claims:
            if not claim.released:
                await disk_threads.finish(claim.release)


def _content(entry: Entry) -> ContentId:
    version = None if entry.digest else entry.version
    return ContentId(identity_of(entry.digest, entry.urls[0]), version)


def _open(claim: Claim) -> PartialFile:
    content = _content(claim.entry)
    partial = claim.resume(content.identity)
    if partial is not None and content.version not in (None, partial.checkpoint.version):
        partial.discard()
        partial = None
    return partial or claim.begin(content, claim.entry.size)


def _mismatch(entry: Entry, actual: str) -> IntegrityError | None:
    assert entry.digest is not None
    if actual == entry.digest.hex:
        return None
    return IntegrityError(
        f"{quoted(entry.path)} has {replace(entry.digest, hex=actual)} and not {entry.digest}; "
        "nothing was published, so check the source and any proxy"
    )
