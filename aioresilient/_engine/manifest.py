"""One resolved source into its destination: look, make room, bring what is missing, conclude."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, TypeVarTuple, cast

from aioresilient._engine.context import Context
from aioresilient._engine.failover import Arrived
from aioresilient._engine.file import StorageEffort
from aioresilient._engine.kit import disk_threads, logger
from aioresilient._engine.single_flight import Sharing
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.paths import quoted
from aioresilient._model.resolved import Resolved
from aioresilient._resolve.probe import Inquiry, confirm_empty
from aioresilient._retry import call_while_progressing
from aioresilient._store.claim import SMALL
from aioresilient._store.destination import Destination, destination_of
from aioresilient._store.files import status_of
from aioresilient._store.layout import FileState, identity_of
from aioresilient._store.volume import disk_error
from aioresilient._tasks.crew import in_lanes, together
from aioresilient.errors import DiskError, NotFoundError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_HUGE = 64 << 20
_LOOKS_PER_TRIP = 256
_PROBES = 16


@dataclass(frozen=True, slots=True)
class Inventory:
    """What a destination holds of a source."""

    root: Path
    present: tuple[Entry, ...]
    missing: tuple[Entry, ...]
    wrong: tuple[Entry, ...]


async def on_disk(context: Context, folder: str, function: Callable[[*Args], T], *args: *Args) -> T:
    """Make a blocking call on a destination, riding out its hiccups."""

    async def storage() -> T:
        return await disk_threads.run(function, *args)

    effort = StorageEffort(context, context.tracker.asking)
    try:
        return cast(T, await call_while_progressing(effort.policy, storage, effort))
    except OSError as error:
        raise disk_error(error, folder, 0) from error
    except UnicodeEncodeError as error:
        raise DiskError(
            f"{quoted(error.object)} cannot be named in this locale; set PYTHONUTF8=1"
        ) from None


class Delivery:
    def __init__(self, context: Context, destination: Destination) -> None:
        self.entries = destination.entries
        self._context = context
        self._destination = destination
        self._layout = destination.layout
        self._counted: set[str] = set()
        self._absent: set[str] = set()
        """Optional files that their source does not have."""
        self._copies: dict[Digest, Arrived] = {}

    @classmethod
    async def of(cls, context: Context, resolved: Resolved) -> "Delivery":
        shown = os.fspath(context.request.to or context.cache)
        return cls(context, await on_disk(context, shown, destination_of, context, resolved))

    async def _on_disk(self, function: Callable[[*Args], T], *args: *Args) -> T:
        return await on_disk(self._context, self._layout.root, function, *args)

    async def survey(self, *, counting: bool) -> Inventory:
        if len(self.entries) > _LOOKS_PER_TRIP and await self._on_disk(self._layout.is_bare):
            return Inventory(Path(self._layout.root), (), self.entries, ())
        found: dict[str, FileState] = {}

        async def look(batch: list[Entry]) -> None:
            findings = await self._on_disk(self._look_at, batch)
            for entry, (finding, size) in zip(batch, findings, strict=True):
                found[entry.path] = finding
                if counting and finding is FileState.PRESENT:
                    self._count(entry, size)

        await in_lanes(look, _batches(self.entries), 4)
        present, missing, wrong = (
            tuple(entry for entry in self.entries if found[entry.path] is finding)
            for finding in (FileState.PRESENT, FileState.MISSING, FileState.WRONG)
        )
        return Inventory(Path(self._layout.root), present, missing, wrong)

    async def report(self) -> Inventory:
        """A survey for people to read: what the entries leave open is asked of their places."""
        survey, inquiry = await self.survey(counting=True), Inquiry(self._context)
        sizes: dict[str, int | None] = {}
        present = {entry.path for entry in survey.present}

        async def settle(entry: Entry) -> None:
            if entry.path not in present and await self._is_unchanged(entry, inquiry):
                present.add(entry.path)
            if entry.size is None and entry.path in present:
                sizes[entry.path] = await self._on_disk(self._size_of, entry)
            elif entry.size is None and (probed := await inquiry.ask(entry, entry.urls[0])):
                sizes[entry.path] = probed.size

        doubtful = {entry.path for entry in survey.wrong if entry.digest is None}
        unsettled = [e for e in self.entries if e.size is None or e.path in doubtful]
        await in_lanes(settle, unsettled, _PROBES)

        def sized(entries: Sequence[Entry], *, there: bool) -> tuple[Entry, ...]:
            kept = (entry for entry in entries if (entry.path in present) == there)
            return tuple(replace(e, size=sizes[e.path]) if e.path in sizes else e for e in kept)

        missing, wrong = (sized(some, there=False) for some in (survey.missing, survey.wrong))
        return Inventory(survey.root, sized(self.entries, there=True), missing, wrong)

    async def _is_unchanged(self, entry: Entry, inquiry: Inquiry) -> bool:
        """Whether the place that a file without a digest came from still has that version."""
        known = None if entry.digest else await self._on_disk(self._layout.known_version, entry)
        for url in entry.urls[1 if entry.version else 0 :]:  # A listed version has been compared.
            if known is not None and known.identity == identity_of(None, url):
                probed = await inquiry.ask(entry, url)
                return probed is not None and probed.version == known.version
        return False

    def _look_at(self, batch: list[Entry]) -> list[tuple[FileState, int]]:
        findings = [self._layout.look(entry) for entry in batch]
        return [
            (finding, self._size_of(entry) if finding is FileState.PRESENT else 0)
            for entry, finding in zip(batch, findings, strict=True)
        ]

    def _size_of(self, entry: Entry) -> int:
        if entry.size is not None:
            return entry.size
        statuses = filter(None, map(status_of, self._layout.locations(entry)))
        return next((status.st_size for status in statuses), 0)

    def _count(self, entry: Entry, size: int) -> None:
        if entry.path not in self._counted:
            self._counted.add(entry.path)
            self._context.tracker.count(entry, size)
            if not self._layout.staged and entry.path not in self._absent:
                self._context.tracker.land(self._layout.locations(entry))

    async def lacking(self, needed: Sequence[Entry] | None = None) -> list[Entry]:
        """The files that cannot be had on this machine."""
        if needed is None:
            survey = await self.survey(counting=False)
            needed = survey.missing + survey.wrong
        return await self._on_disk(self._destination.lacking, needed)

    async def run(self, sharing: Sharing) -> Path:
        layout = self._layout
        try:
            if self._context.request.fresh:
                await self._on_disk(layout.start_afresh)
            for _ in range(3):
                survey = await self.survey(counting=True)
                self._copies = {
                    entry.digest: Arrived(layout.locations(entry))
                    for entry in (survey.present if survey.missing or survey.wrong else ())
                    if entry.digest
                }
                if needed := survey.missing + survey.wrong:
                    await self._prepare(needed)
                    await self._bring_all(needed, sharing)
                whole = [entry for entry in self.entries if entry.path not in self._absent]
                if await self._on_disk(layout.finish, whole):
                    if layout.staged:
                        self._context.tracker.land(f"{layout.root}/{e.path}" for e in whole)
                    return Path(self._destination.result)
            raise DiskError(f"files keep vanishing from {layout.root}; find what removes them")
        finally:
            await disk_threads.finish(layout.tidy)

    async def _prepare(self, needed: Sequence[Entry]) -> None:
        context = self._context
        if context.offline:
            stranded = [e for e in needed if not e.optional and not context.reachable(e)]
            if lacking := await self.lacking(stranded):
                raise NotFoundError(
                    f"{names_of(lacking)} of {self._destination.name} "
                    f"{'is' if len(lacking) == 1 else 'are'} not cached; "
                    "unset HF_HUB_OFFLINE and run again"
                )
        elif any(context.is_on_hub(url) for entry in needed for url in entry.urls):
            await context.authorize()
        await self._on_disk(self._layout.check_room, needed)
        await self._on_disk(self._layout.open)

    async def _bring_all(self, needed: Sequence[Entry], sharing: Sharing) -> None:
        """Each size has lanes of its own, so that no kind of file waits behind another."""

        async def bring(entry: Entry) -> None:
            await self._bring(entry, sharing)

        kit = self._context.kit
        by_lanes: dict[tuple[str, int], list[Entry]] = {}
        for entry in needed:
            most = kit.open_files(entry.size).total
            if entry.size is None or entry.size <= SMALL:
                lanes = "unsized" if entry.size is None else "small", most
            else:
                # Few huge files at once: they land one after another, and each is hashed in step.
                lanes = ("huge", most // 6) if entry.size > _HUGE else ("large", most * 2 // 3)
            by_lanes.setdefault(lanes, []).append(entry)
        await together(
            in_lanes(bring, entries, max(1, count))
            for (_, count), entries in sorted(by_lanes.items(), key=lambda pair: pair[0])
        )

    async def _bring(self, entry: Entry, sharing: Sharing) -> None:
        nearby = [self._copies[entry.digest]] if entry.digest in self._copies else []
        if blob := self._destination.cached_blob(entry):
            nearby.append(Arrived((blob,)))
        try:
            vouched = entry.digest or entry.version
            if entry.size == 0 and not vouched:
                await confirm_empty(self._context, entry)
            arrived = await sharing.bring(self._context, self._layout, entry, nearby)
        except NotFoundError as error:
            if not entry.optional:
                if entry.path.rpartition("/")[2] in str(error):
                    raise
                raise NotFoundError(f"{quoted(entry.path)} is missing: {error}") from error
            logger.warning("The optional file %s is left out: %s", quoted(entry.path), error)
            self._absent.add(entry.path)
            self._count(entry, 0)
            return
        if entry.digest is not None:
            self._copies[entry.digest] = arrived
        size = arrived.size
        self._count(entry, await self._on_disk(self._size_of, entry) if size is None else size)


def _batches(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A look may mean a hash, so large files go alone, to be hashed side by side."""
    batches: list[list[Entry]] = []
    weight = _HUGE
    for entry in entries:
        if weight >= _HUGE:
            batches.append([])
            weight = 0
        batches[-1].append(entry)
        weight += max(entry.size or 0, _HUGE // _LOOKS_PER_TRIP)
    return batches


def names_of(entries: Sequence[Entry]) -> str:
    more = f" and {len(entries) - 8:,} more files" if len(entries) > 8 else ""
    return ", ".join(quoted(entry.path) for entry in entries[:8]) + more
