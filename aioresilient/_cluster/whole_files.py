"""Files that cannot be read in parts. One node fetches each, unless some node holds it already.

Reading in parts takes a size, a source that honours ranges, and a digest or a validator to show
that all parts are of one version. The Hub, buckets and folders list these. Any other server is
asked for one byte.
"""

import hashlib
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from aioresilient._cluster.messages import NodeReport, RoundSpec
from aioresilient._cluster.store import open_first
from aioresilient._engine.operation import Operation
from aioresilient._engine.sinks.base import Destination, Sink
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.urls import HTTP_SCHEMES, origin_of, scheme_of
from aioresilient._progress.counters import Counters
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
    return [file for file in range(len(entries)) if not splittable[file]]


def is_identified(entry: Entry) -> bool:
    """Whether a node can tell that its copy is current."""
    return (entry.digest or entry.version) is not None


class UnfinishedError(Exception):
    """Ends a node's transfer before it would finish the destination, which a later round does."""


@dataclass(slots=True)
class WholeFiles:
    """On a node: `Peers` that have nothing, and let the engine fetch only the round's files."""

    spec: RoundSpec
    operation: Operation
    placement: Placement
    report: NodeReport
    fetching: int = 0
    has_files: bool = False

    async def for_each(
        self,
        destination: Destination,
        missing: Sequence[Entry],
        transfer: Callable[[Entry], Awaitable[bool]],
    ) -> None:
        lacking = set(missing)

        async def describe(file: int) -> None:
            entry, arrived = destination.entries[file], True
            if entry in lacking:
                if not self.spec.fetch:
                    return
                self.fetching += 1
                await self.operation.sources.prepare([entry])
                arrived = await transfer(entry)
                self.fetching -= 1
            described = await disk_threads.run(self._measure, entry) if arrived else None
            self.report.described[file] = described

        await map_bounded(describe, self.spec.whole_files or (), limit=_AT_ONCE)
        raise UnfinishedError

    async def fill(self, entry: Entry, sink: Sink, counters: Counters) -> None:
        raise AssertionError("the engine asks only peers that have files")

    def _measure(self, entry: Entry) -> Entry:
        """With all that other nodes need to check their copies, now and in a later call."""
        layout = self.placement.layout
        with open_first(layout.locations(entry)) as file:
            entry = replace(entry, size=os.fstat(file.fileno()).st_size)
            known = layout.known_version(entry)  # Another mirror may have sent the file.
            if entry.digest or (known and known.version == entry.version):
                return entry
            digest = Digest("sha256", hashlib.file_digest(file, "sha256").hexdigest())
        return replace(entry, digest=digest)
