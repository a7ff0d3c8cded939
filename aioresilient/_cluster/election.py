"""Of the nodes that share a destination, the first to create a marker file there writes to it."""

import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path

from aioresilient._store.placement import Placement
from aioresilient._tasks.pools import disk_threads
from aioresilient._tasks.threads import stop_if_cancelled


@contextlib.asynccontextmanager
async def elect_writer(placement: Placement, round_id: str, node: str) -> AsyncIterator[str]:
    layout = placement.layout
    base, folder = layout.root, layout.state
    if layout.staged:  # A staging area moves.
        base = folder = os.path.dirname(base)
    key = hashlib.sha256(os.fsencode(placement.result.removeprefix(base))).hexdigest()[:32]
    marker = Path(folder, f".{key}-{round_id}.tmp")
    markers = marker.name

    def clean_up(writer: str) -> None:
        if writer == node:
            with contextlib.suppress(OSError):
                for each in marker.parent.glob(markers):
                    each.unlink(missing_ok=True)
            layout.tidy()

    writer = await disk_threads.run(_vote, marker, node, undo=clean_up)
    try:
        yield writer
        markers = f".{key}-*.tmp"  # Writers that were killed have left theirs.
    finally:
        await disk_threads.finish(clean_up, writer)


def _vote(marker: Path, node: str) -> str:
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with contextlib.suppress(FileExistsError), marker.open("x") as file:
                file.write(node)
            with contextlib.suppress(FileNotFoundError):
                if writer := marker.read_text():
                    return writer
            stop_if_cancelled()
            time.sleep(0.05)  # The winner has yet to write its name.
    except OSError:  # The engine will find the files all there, or say what is wrong with the disk.
        with contextlib.suppress(OSError):
            marker.unlink()  # Or the others would wait for a name that never comes.
        return node
