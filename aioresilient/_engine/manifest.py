"""All files of one source, into one destination."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from aioresilient._engine.reuse import FindReuse, Reuse, no_reuse
from aioresilient._engine.single_flight import SingleFlight
from aioresilient._engine.sinks.base import Destination, LocalCopy
from aioresilient._model.entry import Entry
from aioresilient._model.events import FileFinished
from aioresilient._model.paths import quoted, quoted_list
from aioresilient._model.record import record
from aioresilient._progress.log import logger
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._requests.metadata import MetadataRetrier
from aioresilient._requests.open_files import OpenFileLimit
from aioresilient._requests.retrying import RequestLimits
from aioresilient._resolve.probe import confirm_empty
from aioresilient._sources.table import SourceTable
from aioresilient._tasks.group import map_bounded
from aioresilient.errors import NotFoundError

if TYPE_CHECKING:  # A call that lacks no file is spared the import of all that moves bytes.
    from aioresilient._engine.file import FileTransfer

FileAttempt = Callable[["FileTransfer"], Awaitable[LocalCopy]]


@record
class SharedLimits:
    """What all calls of one engine share."""

    requests: RequestLimits
    open_files: OpenFileLimit
    single_flight: SingleFlight


class ManifestTransfer:
    def __init__(
        self,
        destination: Destination,
        sources: SourceTable,
        shared: SharedLimits,
        tracker: ProgressTracker,
        find_reuse: FindReuse = no_reuse,
    ) -> None:
        self._destination = destination
        self._sources = sources
        self._shared = shared
        self._tracker = tracker
        self._find_reuse = find_reuse
        self._reuse: Mapping[str, Reuse] = {}
        self._absent: set[str] = set()
        """Optional files that their source does not have."""

    async def missing_files(self) -> Sequence[Entry]:
        """The files that the destination lacks. It is then ready to take them."""
        missing = await self._destination.scan(self._finished)
        if missing:
            await self._prepare_sources(missing)
            await self._destination.prepare(missing)
            self._reuse = await self._find_reuse(missing)
        return missing

    async def for_each(self, entries: Sequence[Entry], attempt: FileAttempt) -> None:
        """Transfer these files by `attempt`: in bounded groups, each file under the retry."""

        async def transfer_batch(batch: tuple[list[Entry], int]) -> None:
            files, limit = batch
            await map_bounded(lambda entry: self._transfer(entry, attempt), files, limit=limit)

        if batches := self._shared.open_files.batches(entries):
            await map_bounded(transfer_batch, batches, limit=len(batches))

    async def finish(self) -> Path:
        entries = self._destination.entries
        return await self._destination.finish([e for e in entries if e.path not in self._absent])

    async def aclose(self) -> None:
        await self._destination.aclose()

    async def _transfer(self, entry: Entry, attempt: FileAttempt) -> None:
        try:
            if entry.size == 0 and not (entry.digest or entry.version):
                retrier = MetadataRetrier(self._shared.requests, self._tracker.general)
                await confirm_empty(entry, self._sources, retrier)
            copy = await self._transfer_once(entry, attempt)
        except NotFoundError as error:
            if not entry.optional:
                if entry.path.rpartition("/")[2] in str(error):
                    raise
                raise NotFoundError(f"{quoted(entry.path)} is missing: {error}") from error
            logger.warning("The optional file %s is left out: %s", quoted(entry.path), error)
            self._absent.add(entry.path)
            self._finished(entry, 0)
        else:
            self._finished(entry, await self._destination.note_finished(entry, copy))

    def _transfer_once(self, entry: Entry, attempt: FileAttempt) -> Awaitable[LocalCopy]:
        """Once for all of the engine's callers that want the same bytes."""
        from aioresilient._engine.file import FileTransfer

        destination, sources, shared = self._destination, self._sources, self._shared

        def make(copies: Sequence[LocalCopy]) -> FileTransfer:
            copies = [*copies, *destination.local_copies(entry)]
            reuse = self._reuse.get(entry.path)
            return FileTransfer(entry, destination, copies, sources, shared.requests, reuse)

        # Without a digest, what a URL gives may depend on who asks.
        key = entry.digest or sources.request_key(entry)
        return shared.single_flight.run(
            key, entry, make, lambda file: file.run(attempt, shared.open_files), self._tracker
        )

    def _finished(self, entry: Entry, size: int) -> None:
        self._tracker.emit(FileFinished(entry, size))

    async def _prepare_sources(self, missing: Sequence[Entry]) -> None:
        await self._check_offline(missing)
        await self._sources.prepare(missing)

    async def _check_offline(self, missing: Sequence[Entry]) -> None:
        """Name all files that cannot be had, before any is written."""
        offline = [e for e in missing if not e.optional and not self._sources.online_urls(e)]
        if offline and (lacking := await self._destination.needing_download(offline)):
            names = quoted_list([entry.path for entry in lacking])
            raise NotFoundError(
                f"{names} of {self._destination.name} {'is' if len(lacking) == 1 else 'are'} "
                "not cached; unset HF_HUB_OFFLINE and run again"
            )


class PartialTransfer(ManifestTransfer):
    """Some of a source's files. Another process makes the destination whole."""

    async def finish(self) -> Path:
        return Path()
