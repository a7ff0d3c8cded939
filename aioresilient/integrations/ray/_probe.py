"""Finding out which files several nodes can read in parts.

That takes a size, a source that honours ranges, and a digest or a validator to show that all parts
are of one version. The Hub, buckets and folders list these. Any other server is asked for one byte.
"""

from dataclasses import replace

from aioresilient._engine.context import Context
from aioresilient._engine.ranges.downloader import Fetch
from aioresilient._engine.ranges.state import Assembly, SizeMismatchError
from aioresilient._engine.sinks import MemorySink
from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.urls import HTTP_SCHEMES, origin_of, scheme_of
from aioresilient._progress.tracker import Counters
from aioresilient._store.claim import SMALL
from aioresilient._tasks.crew import in_lanes
from aioresilient.errors import TransferError

_AT_ONCE = 32
_PATIENCE = 5.0


async def probe(context: Context, entries: list[Entry]) -> list[int]:
    """Complete `entries` where possible. Returns those that one node has to fetch alone."""
    alone = [f for f, entry in enumerate(entries) if not entry.split or _in_place(context, entry)]
    ranged: dict[str, bool] = {}
    failing: set[str] = set()

    async def ask(file: int) -> None:
        entry = entries[file]
        host = origin_of(entry.urls[0])
        if _is_described(entry) and not entry.optional:
            if (entry.size or 0) <= SMALL or not _may_ignore_ranges(context, entry.urls[0]):
                return
            if host not in ranged and (answer := await _first_byte(context, entry)):
                ranged[host] = answer[1]
            if not ranged.setdefault(host, True):
                alone.append(file)
        elif host not in failing and (answer := await _first_byte(context, entry)):
            entries[file], in_parts = answer
            if not (in_parts and _is_described(entries[file])):
                alone.append(file)
        else:  # A node will try the mirrors too, and wait as long as the policy allows.
            alone.append(file)
            if not entry.optional:
                failing.add(host)

    await in_lanes(ask, sorted(set(range(len(entries))) - set(alone)), _AT_ONCE)
    return sorted(alone)


def _in_place(context: Context, entry: Entry) -> bool:
    """It is its own destination, so each node would trust what it has there. It needs a digest."""
    if entry.digest is not None:
        return False
    to = context.request.absolute(context.request.to or ".")
    return not {to, f"{to}/{entry.path}"}.isdisjoint(entry.urls)


def _is_described(entry: Entry) -> bool:
    return entry.size is not None and (entry.digest or entry.version) is not None


def _may_ignore_ranges(context: Context, url: str) -> bool:
    return scheme_of(url) in HTTP_SCHEMES and not context.is_on_hub(url)


async def _first_byte(context: Context, entry: Entry) -> tuple[Entry, bool] | None:
    """The entry as its first place describes it, and whether that honours ranges."""

    async def open_sink(size: int | None, version: str | None) -> MemorySink:
        return MemorySink(context.kit)

    file = Assembly(entry, Counters(), open_sink, part=(0, 1))
    try:
        place = context.places(entry)[0]
        await Fetch(context.kit, file, [place], patience=_PATIENCE).run()
    except (TransferError, SourceChangedError, SizeMismatchError):
        return None
    return replace(entry, size=file.size, version=file.version), bool(place.ranged)
