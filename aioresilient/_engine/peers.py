"""The protocol of other nodes that fetch the same files, and pass them on.

A source gives any range on demand. Peers give ranges as they come to have them, so they choose the
order: of the files, and of the ranges within one. All else is as in any transfer.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from aioresilient._engine.sinks.base import Destination, Sink
from aioresilient._engine.sinks.partial_file import PartialFileSink
from aioresilient._model.entry import Entry
from aioresilient._progress.counters import Counters


class Peers(Protocol):
    has_files: bool
    """They take the place of the files' mirrors. If not, they only choose the files."""

    async def for_each(
        self,
        destination: Destination,
        missing: Sequence[Entry],
        transfer: Callable[[Entry], Awaitable[bool]],
    ) -> None:
        """Call `transfer` for each missing file, and bound how many are open at once.

        It returns False for an optional file that is absent.
        """

    async def fill(self, entry: Entry, sink: Sink, counters: Counters) -> None:
        """Write all that `sink` lacks."""


def partial_path(sink: Sink) -> str:
    """Where the bytes of a large file can be read until it is published."""
    assert isinstance(sink, PartialFileSink)
    return sink.path
