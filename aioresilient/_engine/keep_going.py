"""`keep_going`: a file or source that fails stops no other, and the call raises at its end."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from aioresilient._engine.manifest import FileAttempt, ManifestTransfer
from aioresilient._engine.sinks.disk import DiskDestination
from aioresilient._engine.transfer import SOURCES_AT_ONCE
from aioresilient._model.entry import Entry
from aioresilient._model.events import FileFailed
from aioresilient._model.failures import StaleListingError
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import printable, quoted_list
from aioresilient._model.request import SourceLike
from aioresilient._model.resolved import Resolved
from aioresilient._model.urls import redact
from aioresilient._progress.log import logger
from aioresilient._progress.summary import count
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._store.placement import Placement
from aioresilient._tasks.group import map_bounded
from aioresilient.errors import TransferError


class Failures:
    """Those of one attempt at a call."""

    def __init__(self, *, can_list_again: bool) -> None:
        self.can_list_again = can_list_again
        """Another attempt would follow, if a file is no longer the one that was listed."""
        self._errors: list[tuple[str, TransferError]] = []

    @contextlib.contextmanager
    def catch(self, name: str) -> Iterator[None]:
        try:
            yield
        except TransferError as error:
            self._errors.append((name, error))
            logger.warning("Could not fetch %s: %s", printable(name), error)

    async def resolve_all(
        self, sources: Sequence[SourceLike], resolve: Callable[[SourceLike], Awaitable[Resolved]]
    ) -> tuple[Resolved, ...]:
        """Those of the sources that can be listed."""

        async def resolve_one(source: SourceLike) -> Resolved | None:
            with self.catch(_name_of(source)):
                return await resolve(source)
            return None

        return tuple(filter(None, await map_bounded(resolve_one, sources, limit=SOURCES_AT_ONCE)))

    async def place_all(
        self, resolved: Sequence[Resolved], place: Callable[[Resolved], Awaitable[Placement]]
    ) -> list[tuple[Resolved, Placement]]:
        """Those of the sources whose destination can be used."""

        async def place_one(source: Resolved) -> tuple[Resolved, Placement] | None:
            with self.catch(_name_of(source.manifest)):
                return source, await place(source)
            return None

        return list(filter(None, await map_bounded(place_one, resolved, limit=SOURCES_AT_ONCE)))

    def raise_if_any(self, tracker: ProgressTracker) -> None:
        """It has the class of the first failure by name, so that it does not vary by chance."""
        if not (errors := sorted(self._errors, key=lambda pair: pair[0])):
            return
        for name, error in errors:
            tracker.emit(FileFailed(name, type(error).__name__, str(error)))
        names, first = [name for name, _ in errors], errors[0][1]
        raise type(first)(
            f"{count(len(names), 'download')} failed ({quoted_list(names)}); "
            "all else was fetched, so see the warnings and run again"
        ) from first


class KeepGoingTransfer(ManifestTransfer):
    def __init__(
        self,
        failures: Failures,
        disk: DiskDestination,
        *arguments: Any,
        sources: Sequence[SourceLike],
    ) -> None:
        """The destination in `arguments` is `disk`, or wraps it. `sources` are the call's."""
        super().__init__(*arguments)
        self._failures = failures
        self._disk = disk
        self._several = len(sources) > 1
        self._only_manifests = all(isinstance(source, Manifest) for source in sources)
        self._failed = {entry.path for entry in disk.entries}
        """All of them, until the destination has been scanned."""

    async def missing_files(self) -> Sequence[Entry]:
        with self._failures.catch(self._destination.name):
            missing = await super().missing_files()
            self._failed = {entry.path for entry in missing}
            return missing
        return ()

    async def finish(self) -> Path:
        """What has arrived is put in place, but nothing says that the source is whole."""
        lacking = self._failed | self._absent
        arrived = [entry for entry in self._destination.entries if entry.path not in lacking]
        with self._failures.catch(self._destination.name):
            if not self._failed:
                return await super().finish()
            if arrived:
                await self._disk.finish_partly(arrived)
        return Path()

    async def _transfer(self, entry: Entry, attempt: FileAttempt) -> None:
        with self._failures.catch(self._name_of(entry)):
            try:
                await super()._transfer(entry, attempt)
            except StaleListingError as error:
                if self._only_manifests:
                    raise error.in_manifest() from None
                if self._failures.can_list_again:
                    raise
                raise error.final from None
            self._failed.discard(entry.path)

    async def _check_offline(self, missing: Sequence[Entry]) -> None:
        """Each file that cannot be had fails by itself."""

    def _name_of(self, entry: Entry) -> str:
        if not self._several:
            return entry.path
        source = self._destination.name
        return source if len(self._destination.entries) == 1 else f"{source}/{entry.path}"


def _name_of(source: SourceLike) -> str:
    name = source.source or source.name if isinstance(source, Manifest) else str(source)
    return redact(name or "the manifest")
