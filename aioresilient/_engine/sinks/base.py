"""The protocols of whatever takes a transfer's bytes.

A `Destination` takes one source's files. It grants a `FileClaim` on each, which opens a `Sink` for
each try at that file. They raise a `DestinationError` where starting the file again may help, and
else a `TransferError`.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from aioresilient._model.entry import Entry
from aioresilient._model.ranges import RangeSet
from aioresilient._model.record import record
from aioresilient._progress.counters import Counters
from aioresilient._store.layout import ContentId

if TYPE_CHECKING:
    from aioresilient._engine.sinks.window import Window


@record
class LocalCopy:
    """A whole file on this machine, which can be copied instead of downloaded."""

    paths: tuple[str, ...]
    """It is at one of these. There are none if it went elsewhere."""
    size: int | None = None
    content: ContentId | None = None


class Sink(Protocol):
    """One version of one file, on its way. It ends in `commit`, or else in `abort`."""

    written: RangeSet
    """The bytes that it holds, those of an earlier call included. It lacks the rest."""
    size: int | None
    """Of the whole file, if that was known when it was created."""
    content: ContentId
    background: Sequence[Callable[[], Awaitable[None]]]
    """To be run in tasks from its opening. They end with `commit`, and their errors are its own."""

    async def write(self, data: memoryview, offset: int) -> None:
        """Take bytes, in any order and from any number of tasks. No byte is written twice."""

    async def digest(self) -> str:
        """The hex value of the whole file, by the algorithm of its entry's digest."""

    async def fingerprint(self, spans: RangeSet) -> bytes:
        """A hash of these ranges alone, which shows which mirror sent wrong bytes.

        A `BoundedSink` may leave some of them out.
        """

    async def commit(self, size: int) -> None:
        """Publish the file, which is whole and verified."""

    async def abort(self, *, keep: bool) -> None:
        """Let go of all it holds. With `keep`, a later call may resume from what is written."""


class BoundedSink:
    """A `Sink` that keeps bytes in memory until it has passed them on.

    No byte is written to it beyond its window. It never makes a write wait.
    """

    window: "Window"


class ForwardingDestination:
    """A `Destination` that sends the bytes on, and counts them as progress when they leave."""


class FileClaim(Protocol):
    """The right to write one file."""

    @property
    def present(self) -> bool:
        """The file has turned out to be there, so nothing is to be written."""

    @property
    def known(self) -> ContentId | None:
        """What the file that is there came from, so that its source can be asked if that holds."""

    @property
    def unfinished(self) -> Collection[str]:
        """The identities of the content that earlier calls began."""

    @property
    def paths(self) -> tuple[str, ...]:
        """Where on this machine the file will be."""

    async def resume(self, identity: str) -> Sink | None:
        """Go on with what an earlier call wrote of this content, if it left anything."""

    async def create(self, content: ContentId, size: int | None) -> Sink:
        """Start from nothing."""


class Destination(Protocol):
    """Where all files of one source go."""

    name: str
    """The source, fit for messages."""
    entries: tuple[Entry, ...]

    async def scan(self, on_present: Callable[[Entry, int], None]) -> Sequence[Entry]:
        """The files that it lacks. `on_present` gets each of the others, with its size."""

    async def needing_download(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Those of these absent files that it could not get without their source."""

    async def prepare(self, entries: Sequence[Entry]) -> None:
        """Make ready to take these files."""

    def local_copies(self, entry: Entry) -> Sequence[LocalCopy]:
        """Files on this machine that may hold the same bytes."""

    def claim(self, entry: Entry, counters: Counters) -> AbstractAsyncContextManager[FileClaim]:
        """Wait for any other process that is writing this file, and show that in `counters`."""

    async def note_finished(self, entry: Entry, copy: LocalCopy) -> int:
        """The file is there now. Returns its size."""

    async def finish(self, entries: Sequence[Entry]) -> Path:
        """Make the destination whole, now that these files are there, and say where it is."""

    async def aclose(self) -> None:
        """Tidy up, whatever the outcome."""
