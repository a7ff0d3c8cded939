"""Finding out which files several nodes can read in parts.

That takes a size, a source that honours ranges, and a digest or a validator to show that all parts
are of one version. The Hub, buckets and folders list these. Any other server is asked for one byte.
"""

from dataclasses import replace

from aioresilient._engine.operation import Operation
from aioresilient._engine.ranges.memory import read_range
from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._model.entry import Entry
from aioresilient._model.failures import ContentError
from aioresilient._model.urls import HTTP_SCHEMES, origin_of, scheme_of
from aioresilient._progress.counters import Counters
from aioresilient._store.claim import SMALL
from aioresilient._tasks.group import map_bounded
from aioresilient.errors import TransferError

_AT_ONCE = 32
_PATIENCE = 5.0


async def probe(context: Operation, entries: list[Entry]) -> list[int]:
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

    await map_bounded(ask, sorted(set(range(len(entries))) - set(alone)), limit=_AT_ONCE)
    return sorted(alone)


def _in_place(context: Operation, entry: Entry) -> bool:
    """It is its own destination, so each node would trust what it has there. It needs a digest."""
    if entry.digest is not None:
        return False
    to = context.request.absolute(context.request.to or ".")
    return not {to, f"{to}/{entry.path}"}.isdisjoint(entry.urls)


def _is_described(entry: Entry) -> bool:
    return entry.size is not None and (entry.digest or entry.version) is not None


def _may_ignore_ranges(context: Operation, url: str) -> bool:
    return scheme_of(url) in HTTP_SCHEMES and context.sources.of(url) is not context.sources.hub


async def _first_byte(context: Operation, entry: Entry) -> tuple[Entry, bool] | None:
    """The entry as its first place describes it, and whether that honours ranges."""
    limits = context.shared.requests
    try:
        url = context.sources.required_urls(entry)[0]
        mirror = Mirror.at(url, entry, context.sources.of(url), limits.limiter)
        _, file = await read_range(
            entry, (0, 1), [mirror], limits, Counters(), give_up_after=_PATIENCE
        )
    except (TransferError, ContentError):
        return None
    return replace(entry, size=file.size, version=file.version), file.ranged
