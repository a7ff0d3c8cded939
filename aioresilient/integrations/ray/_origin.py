"""A node's reads from the source, with the engine's retries and mirrors."""

from collections.abc import Awaitable, Callable, Collection

from aioresilient._cluster.chunks import Piece
from aioresilient._engine.ranges.memory import read_range
from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._model.entry import Entry
from aioresilient._model.failures import RestartError
from aioresilient._progress.counters import Counters
from aioresilient._tasks.group import map_bounded
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import NotFoundError
from aioresilient.integrations.ray._messages import Report
from aioresilient.integrations.ray._shelf import Load
from aioresilient.integrations.ray._site import Site

_STREAMS = 4
_SHORTEST_PART = 1 << 20
_FILES_AT_ONCE = 16


class Origin:
    def __init__(self, site: Site, report: Report, tally: Counters, place: int | None) -> None:
        self._site = site
        self._report = report
        self._tally = tally
        self._place = place
        self._known: dict[int, list[Mirror]] = {}

    def _places(self, file: int) -> list[Mirror]:
        entry, sources = self._site.entries[file], self._site.context.sources
        places = [
            Mirror.at(url, entry, sources.of(url), self._site.context.shared.requests.limiter)
            for url in sources.required_urls(entry)
        ]
        if entry.digest is None:  # Nothing could show that two places hold the same bytes.
            return places[:1]
        return places if self._place is None else [places[self._place % len(places)]]

    async def read_batch(self, pieces: list[Piece]) -> Load:
        load = []

        async def read(piece: Piece) -> None:
            load.append((piece, await self._read(piece, self._places(piece.file))))

        await map_bounded(read, pieces, limit=_FILES_AT_ONCE)
        return load

    async def read_parts(self, gaps: list[Piece], store: Callable[[Load], Awaitable[None]]) -> None:
        """Read from one large file, on several connections, storing each part as it arrives."""
        file = gaps[0].file
        if file not in self._known:  # They keep the signed URL, which saves a request a part.
            self._known[file] = self._places(file)
        step = max(_SHORTEST_PART, -(-(gaps[-1].end - gaps[0].start) // _STREAMS))
        parts = [
            Piece(file, at, min(at + step, end))
            for _, start, end in gaps
            for at in range(start, end, step)
        ]

        async def read(part: Piece) -> None:
            await store([(part, await self._read(part, self._known[file]))])

        await map_bounded(read, parts, limit=_STREAMS)

    async def _read(self, piece: Piece, places: list[Mirror]) -> memoryview:
        file, start, end = piece
        if start == end:
            return memoryview(b"")
        site = self._site
        entry, limits = site.entries[file], site.context.shared.requests
        await site.context.sources.prepare([entry])
        try:
            data, _ = await read_range(entry, (start, end), places, limits, self._tally)
        except RestartError as error:
            raise error.final from None
        self._report.origin_bytes += len(data)
        return memoryview(data)

    async def fetch_alone(self, files: Collection[int]) -> None:
        """Fetch whole files, and report what they turned out to be."""
        measured = {}

        async def fetch(file: int) -> None:
            measured[file] = await self._fetch_whole(file)

        await map_bounded(fetch, files, limit=_FILES_AT_ONCE)
        self._report.measured = measured

    async def _fetch_whole(self, file: int) -> Entry | None:
        site, tally = self._site, Counters()
        entry = site.entries[file]
        await site.context.sources.prepare([entry])
        try:
            await site.fetch(entry, tally)
        except NotFoundError:
            if entry.optional:
                return None
            raise
        finally:
            self._report.origin_bytes += tally.moved
        async with site.disk(tally.size or 0):
            return await disk_threads.run(site.measure, entry)
