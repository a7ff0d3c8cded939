"""Reading one range of a file into memory, with the engine's retries and mirrors."""

from dataclasses import replace
from typing import NamedTuple

from aioresilient._engine.ranges.downloader import RangeDownloader
from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._engine.ranges.state import DownloadState
from aioresilient._engine.sinks.memory import MemorySink
from aioresilient._model.entry import Entry
from aioresilient._model.ranges import ByteRange
from aioresilient._progress.counters import Counters
from aioresilient._requests.retrying import RequestLimits
from aioresilient._store.layout import ContentId


class FileFacts(NamedTuple):
    """What the replies told of the whole file."""

    size: int | None
    version: str | None
    ranged: bool


async def read_range(
    entry: Entry,
    span: ByteRange,
    mirrors: list[Mirror],
    limits: RequestLimits,
    counters: Counters,
    *,
    give_up_after: float | None = None,
) -> tuple[bytearray, FileFacts]:
    """The bytes are not verified. Pass the same mirrors again to keep their signed URLs."""
    sink = MemorySink(ContentId(""), None, start=span[0])

    async def open_sink(size: int | None, version: str | None) -> MemorySink:
        return sink

    file = DownloadState(replace(entry, split=True), counters, open_sink, part=span)
    own = [Mirror(each.url, each.reader, each.host, each.reply_timeout) for each in mirrors]
    await RangeDownloader(limits, file, own, give_up_after=give_up_after).run()
    return sink.data, FileFacts(file.size, file.version, any(mirror.ranged for mirror in own))
