"""The transfer on a node of a cluster, where peers take the place of the mirrors.

A source gives any range on demand. Peers give ranges as they come to have them, so they choose the
order: of the files, and of the ranges within one. All else is as in any transfer.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from aioresilient._engine.download import Download
from aioresilient._engine.failover import Candidate, Failover
from aioresilient._engine.file import FileTransfer
from aioresilient._engine.manifest import FileAttempt, ManifestTransfer
from aioresilient._engine.sinks.base import Destination, FileClaim, LocalCopy, Sink
from aioresilient._engine.sinks.partial_file import PartialFileSink
from aioresilient._model.entry import Entry
from aioresilient._model.failures import ContentError
from aioresilient._progress.counters import Counters
from aioresilient._store.layout import identity_of


class Peers(Protocol):
    async def for_each(
        self,
        destination: Destination,
        missing: Sequence[Entry],
        transfer: Callable[[Entry], Awaitable[None]],
    ) -> None:
        """Call `transfer` for each missing file, and bound how many are open at once."""

    async def fill(self, entry: Entry, sink: Sink, counters: Counters) -> None:
        """Write all that `sink` lacks. A file's local copies are tried before this."""


def partial_path(sink: Sink) -> str:
    """Where the bytes of a large file can be read until it is published."""
    assert isinstance(sink, PartialFileSink)
    return sink.path


class PeerTransfer(ManifestTransfer):
    def __init__(self, peers: Peers, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._peers = peers

    async def for_each(self, entries: Sequence[Entry], attempt: FileAttempt) -> None:
        transfer = partial(self._transfer, attempt=attempt)
        await self._peers.for_each(self._destination, entries, transfer)

    async def _prepare_sources(self, missing: Sequence[Entry]) -> None:
        """A node may never have to ask them."""

    async def _transfer_once(self, entry: Entry, attempt: FileAttempt) -> LocalCopy:
        """The peers count on each file that they start, so it waits for no other."""
        copies, limits = self._destination.local_copies(entry), self._shared.requests
        file = _PeerFileTransfer(entry, self._destination, copies, self._sources, limits)
        file.peers, file.failover = self._peers, _PeerFailover(entry, copies, self._sources, limits)
        tracked = self._tracker.track(entry, file.counters)
        try:
            return await file.retry(attempt)
        finally:
            self._tracker.untrack(tracked)


class _PeerFileTransfer(FileTransfer):
    peers: Peers

    def download(self, claim: FileClaim, candidate: Candidate) -> Download:
        if candidate.mirrors:
            return super().download(claim, candidate)
        download = _PeerDownload(self.entry, claim, candidate, self.counters, self._limits, [])
        download.peers = self.peers
        return download


class _PeerFailover(Failover):
    """What follows wrong bytes from peers is for the cluster to say, which spares the origin."""

    def _remote_candidates(self, claim: FileClaim) -> Iterator[Candidate]:
        yield Candidate([], identity_of(self._entry.digest, self._entry.urls[0]))

    def _note_failure(self, candidate: Candidate, failure: Exception) -> None:
        raise (failure.final if isinstance(failure, ContentError) else failure) from None


class _PeerDownload(Download):
    peers: Peers

    async def read_ranges(self) -> None:
        entry = self._entry
        version = None if entry.digest else entry.version
        resumed = await self._claim.resume(self._candidate.identity)
        if resumed and resumed.content.version != version:  # The peers have the listed one.
            await resumed.abort(keep=False)
            resumed = None
        sink = await (self._use(resumed) if resumed else self._create_sink(entry.size, version))
        await self.peers.fill(entry, sink, self._counters)
