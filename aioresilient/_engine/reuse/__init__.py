"""Copying the ranges that a Hub file shares with another version on this machine.

`compare` and `copy` are imported only once `finder` has found such a version.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from aioresilient._model.entry import Entry
from aioresilient._model.ranges import RangeSet

if TYPE_CHECKING:
    from aioresilient._engine.ranges.state import DownloadState


class Reuse(Protocol):
    """One more source for some of a file's ranges."""

    shared: RangeSet
    """The ranges that it has offered. If the digest comes out wrong, these are the suspects."""

    async def beside(self, fetch: Callable[[], Awaitable[None]], file: "DownloadState") -> None:
        """Write what it can, and call `fetch` for the rest."""


FindReuse = Callable[[Sequence[Entry]], Awaitable[Mapping[str, Reuse]]]
"""For those of some missing files that have another version, by path."""


async def no_reuse(missing: Sequence[Entry]) -> Mapping[str, Reuse]:
    return {}
