"""Reading into memory, with the engine's retries and mirrors and none of its store."""

from dataclasses import replace

from aioresilient._engine.context import Context
from aioresilient._engine.ranges.downloader import Fetch
from aioresilient._engine.ranges.mirror import Place
from aioresilient._engine.ranges.state import Assembly, SizeMismatchError
from aioresilient._engine.sinks import MemorySink
from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import redact
from aioresilient._progress.tracker import Counters
from aioresilient.errors import IntegrityError, ManifestError


async def read_span(
    context: Context,
    entry: Entry,
    span: ByteRange,
    places: list[Place] | None = None,
    tally: Counters | None = None,
) -> bytearray:
    """Read part of a file, unverified. Pass the same `places` again to keep what they learnt."""
    sink = MemorySink(context.kit, start=span[0])

    async def open_sink(size: int | None, version: str | None) -> MemorySink:
        return sink

    if any(map(context.is_on_hub, entry.urls)):
        await context.authorize()
    # Without a digest, nothing could show that two places hold the same bytes.
    known = places or context.places(entry)[: None if entry.digest else 1]
    file = Assembly(replace(entry, split=True), tally or Counters(), open_sink, part=span)
    fresh = [Place(place.url, place.reader, place.host, place.first_byte) for place in known]
    try:
        await Fetch(context.kit, file, fresh).run()
    except (SourceChangedError, SizeMismatchError) as error:
        raise IntegrityError(f"{error}; run again once it has settled") from None
    return sink.data


async def read_whole(context: Context, place: str, *, limit: int) -> bytearray:
    data = await read_span(context, Entry(path="document", urls=(place,)), (0, limit + 1))
    if len(data) > limit:
        raise ManifestError(f"{redact(place)} is larger than the limit of {limit >> 20} MiB")
    return data
