"""Reading one range of a file into memory, with the engine's retries and mirrors."""

from dataclasses import replace

from aioresilient._engine.ranges.downloader import RangeDownloader
from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._engine.ranges.state import DownloadState
from aioresilient._engine.sinks.memory import MemorySink
from aioresilient._model.entry import Entry
from aioresilient._model.failures import RestartError
from aioresilient._model.ranges import ByteRange
from aioresilient._progress.counters import Counters
from aioresilient._requests.retrying import RequestLimits
from aioresilient._sources.table import SourceTable
from aioresilient._store.layout import ContentId


class RangeReader:
    """It keeps its mirrors' signed URLs from one range to the next."""

    def __init__(
        self, entry: Entry, sources: SourceTable, limits: RequestLimits, mirror: int | None
    ) -> None:
        """With `mirror`, it reads from that one alone."""
        urls = sources.required_urls(entry)
        if entry.digest is None:  # Nothing could show that two mirrors hold the same bytes.
            urls = urls[:1]
        elif mirror is not None:
            urls.sort(key=lambda url: sources.is_last_resort(url, entry))
            urls = [urls[mirror % len(urls)]]
        self._entry = replace(entry, urls=tuple(urls), split=True)
        self._sources = sources
        self._limits = limits
        self._mirrors = [Mirror.at(url, entry, sources, limits.limiter) for url in urls]

    async def read(self, span: ByteRange, counters: Counters) -> bytearray:
        """The bytes are not verified."""
        sink = MemorySink(ContentId(""), None, start=span[0])

        async def open_sink(size: int | None, version: str | None) -> MemorySink:
            return sink

        await self._sources.prepare([self._entry])
        file = DownloadState(self._entry, counters, open_sink, part=span)
        own = [mirror.unused() for mirror in self._mirrors]
        try:
            await RangeDownloader(self._limits, file, own).run()
        except RestartError as error:
            raise error.final from None
        return sink.data
