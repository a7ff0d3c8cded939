"""Files that cannot be read in parts. One node fetches each, unless some node holds it already.

Reading in parts takes a size, a source that honours ranges, and a digest or a validator to show
that all parts are of one version. The Hub, buckets and folders list these. Any other server is
asked for one byte.
"""

import hashlib
from dataclasses import replace

from aioresilient._cluster.disk import open_first, unreadable
from aioresilient._engine.operation import Operation
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.events import Event, FileFinished
from aioresilient._model.urls import HTTP_SCHEMES, origin_of, scheme_of
from aioresilient._store.placement import Placement
from aioresilient._tasks.group import map_bounded
from aioresilient._tasks.pools import disk_threads

_AT_ONCE = 32
_NEVER_SPLIT = 256 * 1024


async def find_whole_files(operation: Operation, entries: list[Entry]) -> list[int]:
    """On the driver. It adds to `entries` what their servers tell."""
    sources, request, probes = operation.sources, operation.request, operation.probes
    to = request.absolute(request.to or ".")
    ranged: dict[str, bool] = {}

    async def can_split(file: int) -> bool:
        entry = entries[file]
        url, host = entry.urls[0], origin_of(entry.urls[0])
        if entry.digest is None and not {to, f"{to}/{entry.path}"}.isdisjoint(entry.urls):
            # It is its own destination, so each node would trust its copy. It needs a digest.
            entries[file] = replace(entry, version=None)
            return False
        if entry.size is not None and is_identified(entry) and not entry.optional:
            plain = scheme_of(url) in HTTP_SCHEMES and sources.of(url) is not sources.hub
            if not entry.split or not plain or entry.size <= _NEVER_SPLIT:
                return entry.split
            if host not in ranged and (reply := await probes.reply(entry, url)):
                ranged[host] = reply.ranged
            return ranged.setdefault(host, True)
        reply = await probes.reply(entry, url)
        if reply is None or entry.size not in (None, reply.size):
            return False  # A node will try the mirrors too, and wait as long as the policy allows.
        version = None if entry.digest or reply.weak else reply.version
        version = entry.version or version
        entry = entries[file] = replace(entry, size=reply.size, version=version)
        return entry.split and reply.ranged and entry.size is not None and is_identified(entry)

    splittable = await map_bounded(can_split, range(len(entries)), limit=_AT_ONCE)
    # Without a digest, all parts have to come from one mirror, which a node chooses.
    mirrored = (entry.digest is None and len(entry.urls) > 1 for entry in entries)
    return [file for file, whole in enumerate(mirrored) if whole or not splittable[file]]


def is_identified(entry: Entry) -> bool:
    """Whether a node can tell that its copy is current."""
    return (entry.digest or entry.version) is not None


async def describe(
    operation: Operation, placement: Placement, *, fetch: bool
) -> dict[int, Entry | None]:
    """On a node: the files that it holds, as other nodes need them. None for an absent one."""
    sizes: dict[str, int] = {}

    def note(event: Event) -> None:
        if isinstance(event, FileFinished):
            sizes[event.entry.path] = event.size

    if fetch:
        operation.tracker.listeners.append(note)
        await operation.download()
    else:
        await operation.destination(placement).scan(lambda *found: note(FileFinished(*found)))

    async def measure(file: int) -> Entry | None:
        entry = placement.entries[file]
        return await disk_threads.run(_measure, placement, entry, sizes[entry.path])

    held = [
        file
        for file, entry in enumerate(placement.entries)
        if entry.path in sizes and (fetch or is_identified(entry))
    ]
    return dict(zip(held, await map_bounded(measure, held, limit=_AT_ONCE), strict=True))


def _measure(placement: Placement, entry: Entry, size: int) -> Entry | None:
    """With its size, and a digest unless its validator serves, now and in a later call."""
    layout = placement.layout
    try:
        with open_first(layout.locations(entry)) as file:
            if entry.optional and not size and file.read(1):
                return None  # It is absent, and this is an earlier version.
            if entry.digest or layout.has_listed_version(entry):
                return replace(entry, size=size)
            digest = Digest("sha256", hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        if entry.optional and not size:
            return None
        raise unreadable(layout.root, error) from error
    return replace(entry, size=size, digest=digest)
