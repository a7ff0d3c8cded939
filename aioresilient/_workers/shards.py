"""Sharing a call's large files out among several workers.

A file stays whole in one worker. Its hash has to be computed in order, by one thread, and that is
about as fast as one core receives.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.resolved import Resolved

WORTH_MOVING = 16 << 20


def shardable(sources: Sequence[Resolved], finished: Collection[tuple[str, ...]]) -> list[Entry]:
    """The large files whose URLs are not among `finished`.

    Each has a digest or a version, by which the process that ends the call sees that it is there.
    """
    return [
        entry
        for source in sources
        for entry in source.manifest.files
        if (entry.size or 0) >= WORTH_MOVING
        and (entry.digest or entry.version)
        and entry.urls not in finished
    ]


def split(sources: Sequence[Resolved], files: Sequence[Entry], count: int) -> list[list[Resolved]]:
    """`count` parts of `sources` that hold `files` between them, and about as many bytes each."""
    sizes, shard_of = [0] * count, dict[object, int]()
    for entry in sorted(files, key=lambda entry: -(entry.size or 0)):
        if (content := entry.digest or entry) not in shard_of:  # Equal files are fetched once.
            shard_of[content] = shard = sizes.index(min(sizes))
            sizes[shard] += entry.size or 0
    wanted = set(files)

    def part(source: Resolved, shard: int) -> Resolved:
        whole = source.manifest
        own = [e for e in whole.files if e in wanted and shard_of[e.digest or e] == shard]
        return replace(source, manifest=Manifest(own, name=whole.name, source=whole.source))

    parts = [[part(source, shard) for source in sources] for shard in range(count)]
    return [[source for source in shard if source.manifest.files] for shard in parts]
