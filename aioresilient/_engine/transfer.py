"""The way of a byte.

A retry combinator drives concurrent manifest resolution and parallel range transfers through
bounded task groups, into preallocated files by `os.pwrite` in threads.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from aioresilient._engine.manifest import ManifestTransfer
from aioresilient._engine.sinks.base import LocalCopy
from aioresilient._model.resolved import Resolved
from aioresilient._tasks.group import map_bounded

if TYPE_CHECKING:
    from aioresilient._engine.file import FileTransfer

T = TypeVar("T")

SOURCES_AT_ONCE = 1024


async def transfer(
    sources: Sequence[T],
    resolve: Callable[[T], Awaitable[Resolved]],
    open_destinations: Callable[[list[Resolved]], Awaitable[list[ManifestTransfer]]],
) -> list[Path]:
    """Move all files of `sources` to their destinations, and return the path of each source."""

    async def transfer_file(file: "FileTransfer") -> LocalCopy:
        async with file.claim() as claim:
            if claim.present:  # Another process has brought it meanwhile.
                return LocalCopy(claim.paths, file.entry.size)
            for mirrors in file.failover.candidates(claim):
                with file.failover.on_failure(mirrors):
                    async with file.download(claim, mirrors) as download:
                        # For each range, in a bounded group and under the retry: read it
                        # from the best mirror, and write it into the sink at its offset.
                        await download.read_ranges()
                        await download.verify()
                        return await download.publish()
            raise file.failover.exhausted()

    async def transfer_manifest(manifest: ManifestTransfer) -> Path:
        async with aclosing(manifest):
            # For each file, in a bounded group and under the retry:
            await manifest.for_each(await manifest.missing_files(), transfer_file)
            return await manifest.finish()

    # Resolve the manifests concurrently, each request under the retry.
    resolved = await map_bounded(resolve, sources, limit=SOURCES_AT_ONCE)
    manifests = await open_destinations(resolved)
    return await map_bounded(transfer_manifest, manifests, limit=SOURCES_AT_ONCE)
