"""Asking the Xet service which ranges a file shares with its other versions."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import printable
from aioresilient._model.shared_ranges import (
    Overlap,
    Probe,
    SharedRange,
    Term,
    next_probes,
    offsets_told,
    overlaps_of,
    shared_ranges,
)
from aioresilient._progress.log import describe, logger
from aioresilient._sources.xet import XetError, XetService
from aioresilient._store.versions import Version
from aioresilient._tasks.group import Group, map_bounded
from aioresilient._tasks.pools import disk_threads

OnRanges = Callable[[list[SharedRange]], Awaitable[None]]

MOST_PROBES = 256
"""For one file. Most overlaps need none, and the others about three."""
_MOST_ROUNDS = 12
_PROBES_AT_ONCE = 16


class Comparison:
    """One file of a commit, against its other versions."""

    def __init__(
        self,
        xet: XetService,
        file: RepoLocation,
        size: int,
        file_id: str | None,
        versions: Sequence[Version],
    ) -> None:
        self.paths: dict[str, str] = {}
        """Where the other versions are on this machine, by their file ids."""
        self._xet = xet
        self._file = file
        self._size = size
        self._file_id = file_id
        self._versions = versions
        self._commits: dict[str, RepoLocation] = {}
        self._old: list[Term] = []
        self._found: dict[Term, dict[int, int]] = {}

    async def run(self, on_ranges: OnRanges, time_limit: float) -> None:
        """Pass on all ranges that are known: at first, and after each round of probes.

        A failure of the service only ends it early.
        """
        try:
            async with asyncio.timeout(time_limit):
                await self._search(await self._overlaps(), on_ranges)
        except (XetError, TimeoutError) as error:
            self._log(error)

    async def _overlaps(self) -> list[Overlap]:
        async with Group(limit=len(self._versions)) as group:
            for version in self._versions:
                await group.start(self._add_version, version)
            new = await self._terms(self._file, self._size, self._file_id)
        return await disk_threads.run(overlaps_of, new, self._old)

    async def _add_version(self, version: Version) -> None:
        """One that is gone from the history leaves the others."""
        try:
            terms = await self._terms(replace(self._file, revision=version.commit), version.size)
        except XetError as error:
            self._log(error)
        else:
            self.paths[terms[0].file] = version.path
            self._old += terms

    async def _terms(
        self, file: RepoLocation, size: int, known_id: str | None = None
    ) -> list[Term]:
        file_id = known_id or await self._xet.file_id(file, file.path, size)
        self._commits[file_id] = file
        return await self._xet.terms(file, file_id, size)

    async def _search(self, overlaps: list[Overlap], on_ranges: OnRanges) -> None:
        left = MOST_PROBES
        await on_ranges(await disk_threads.run(shared_ranges, overlaps, self._found))
        for _ in range(_MOST_ROUNDS):
            # A share of what is left, or many searches would begin and none would end.
            probes = (await disk_threads.run(next_probes, overlaps, self._found))[: left // 3]
            left -= len(probes)
            if not any(await map_bounded(self._probe, probes, limit=_PROBES_AT_ONCE)):
                return
            await on_ranges(await disk_threads.run(shared_ranges, overlaps, self._found))

    async def _probe(self, probe: Probe) -> bool:
        """Whether it told anything new. It does not if the server leaves terms whole."""
        term = probe.term
        answer = await self._xet.term_at(self._commits[term.file], term.file, probe.offset)
        told, known = offsets_told(probe, answer), self._found.setdefault(term, {})
        is_new = bool(told.keys() - known.keys() - {term.first, term.end})
        known.update(told)
        return is_new

    def _log(self, error: Exception) -> None:
        logger.info(
            "Comparing versions of %s failed: %s", printable(self._file.path), describe(error)
        )
