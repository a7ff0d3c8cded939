"""Finding out which of a source's files a destination holds already."""

from collections.abc import Callable
from pathlib import Path

from aioresilient._model.entry import Entry
from aioresilient._model.record import record
from aioresilient._store.layout import FileState
from aioresilient._store.placement import Placement
from aioresilient._store.retrier import DiskRetrier
from aioresilient._store.volume import Space
from aioresilient._tasks.group import map_bounded

_FILES_PER_CALL = 256
_BYTES_PER_CALL = 64 << 20
_CALLS_AT_ONCE = 4


@record
class Inventory:
    """What a destination holds of a source."""

    root: Path
    present: tuple[Entry, ...]
    missing: tuple[Entry, ...]
    wrong: tuple[Entry, ...]
    stale: tuple[Entry, ...] = ()
    """Left by another version of the source. `scan` leaves out this and what follows."""
    partial: int = 0
    """Bytes of the missing and wrong files that are in partial files."""
    space: Space | None = None


async def scan(
    disk: DiskRetrier, placement: Placement, on_present: Callable[[Entry, int], None] | None = None
) -> Inventory:
    """Judge each file, and write nothing. `on_present` gets each right one, with its size."""
    layout, entries = placement.layout, placement.entries
    if len(entries) > _FILES_PER_CALL and await disk.run(layout.root, layout.is_empty):
        return Inventory(Path(layout.root), (), entries, ())
    states: dict[str, FileState] = {}

    def look_at(batch: list[Entry]) -> list[tuple[Entry, int]]:
        states.update((entry.path, layout.look(entry)) for entry in batch)
        return [(e, placement.size_of(e)) for e in batch if states[e.path] is FileState.PRESENT]

    async def scan_batch(batch: list[Entry]) -> None:
        for entry, size in await disk.run(layout.root, look_at, batch):
            if on_present is not None:
                on_present(entry, size)

    await map_bounded(scan_batch, _batches(entries), limit=_CALLS_AT_ONCE)
    present, missing, wrong = (
        tuple(entry for entry in entries if states[entry.path] is state)
        for state in (FileState.PRESENT, FileState.MISSING, FileState.WRONG)
    )
    return Inventory(Path(layout.root), present, missing, wrong)


def _batches(entries: tuple[Entry, ...]) -> list[list[Entry]]:
    """A look may mean a hash, so large files go alone, to be hashed side by side."""
    batches: list[list[Entry]] = []
    weight = _BYTES_PER_CALL
    for entry in entries:
        if weight >= _BYTES_PER_CALL:
            batches.append([])
            weight = 0
        batches[-1].append(entry)
        weight += max(entry.size or 0, _BYTES_PER_CALL // _FILES_PER_CALL)
    return batches
