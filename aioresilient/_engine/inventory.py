"""What a destination holds, for people to read. The source is asked what its listing left open."""

from collections.abc import Sequence
from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._resolve.probe import PROBES_AT_ONCE, OptionalProbes
from aioresilient._store.layout import identity_of
from aioresilient._store.placement import Placement
from aioresilient._store.retrier import DiskRetrier
from aioresilient._store.scan import Inventory
from aioresilient._tasks.group import map_bounded


async def completed(
    found: Inventory, placement: Placement, disk: DiskRetrier, probes: OptionalProbes
) -> Inventory:
    """With all sizes that can be learnt, and with files that have no digest judged by version."""
    layout, entries = placement.layout, placement.entries
    sizes: dict[str, int | None] = {}
    present = {entry.path for entry in found.present}

    async def is_current(entry: Entry) -> bool:
        """Whether the URL that a file without a digest came from still has that version."""
        known = None if entry.digest else await disk.run(layout.root, layout.known_version, entry)
        for url in entry.urls[1 if entry.version else 0 :]:  # A listed version has been compared.
            if known is not None and known.identity == identity_of(None, url):
                probed = await probes.ask(entry, url)
                return probed is not None and known.describes(probed.version, probed.size)
        return False

    async def complete(entry: Entry) -> None:
        if entry.path not in present and await is_current(entry):
            present.add(entry.path)
        if entry.size is None and entry.path in present:
            sizes[entry.path] = await disk.run(layout.root, placement.size_of, entry)
        elif entry.size is None and (probed := await probes.ask(entry, entry.urls[0])):
            sizes[entry.path] = probed.size

    def sized(some: Sequence[Entry], *, there: bool) -> tuple[Entry, ...]:
        kept = (entry for entry in some if (entry.path in present) == there)
        return tuple(replace(e, size=sizes[e.path]) if e.path in sizes else e for e in kept)

    doubtful = {entry.path for entry in found.wrong if entry.digest is None}
    incomplete = [entry for entry in entries if entry.size is None or entry.path in doubtful]
    await map_bounded(complete, incomplete, limit=PROBES_AT_ONCE)
    missing, wrong = sized(found.missing, there=False), sized(found.wrong, there=False)
    return replace(
        found,
        present=sized(entries, there=True),
        missing=missing,
        wrong=wrong,
        stale=tuple(await disk.run(layout.root, layout.stale, entries)),
        partial=await disk.run(layout.root, layout.partial_bytes, missing + wrong),
        space=await disk.run(layout.root, layout.space, missing + wrong),
    )
