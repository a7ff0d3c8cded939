"""Copying shared ranges from other versions, while the mirrors give the rest.

The mirrors wait a moment for the comparison, and then start without it. Ranges that turn out to be
shared later on are still copied, unless they have arrived by then.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from time import monotonic

from aioresilient._engine.ranges.state import DownloadState, SinkError
from aioresilient._engine.reuse.compare import Comparison
from aioresilient._model.failures import ContentError
from aioresilient._model.ranges import RangeSet
from aioresilient._model.shared_ranges import SharedRange
from aioresilient._progress.log import describe
from aioresilient._sources.local import LocalReader
from aioresilient._tasks.group import Group
from aioresilient._tasks.pools import read_threads
from aioresilient.errors import TransferError

_PIECE = 1 << 20
_LONGEST_COMPARISON = 60.0
_COPIES_AT_ONCE = 16
"""More than a comparison ever starts, so that it never waits for one."""


class HeadStart:
    """How long one call's downloads may still wait for comparisons that save little."""

    def __init__(self, seconds: float, *, spare_connections: bool) -> None:
        self.left = seconds
        self._spare_connections = spare_connections
        self._counted_until = 0.0

    @property
    def time_limit(self) -> float:
        """For a comparison that starts now. It must not hold connections that downloads need."""
        return _LONGEST_COMPARISON if self._spare_connections else self.left

    def note_wasted(self, since: float) -> None:
        """Files that wait side by side count once."""
        now = monotonic()
        self.left -= now - max(since, self._counted_until)
        self._counted_until = now


class SharedRangeCopy:
    def __init__(self, comparison: Comparison, head_start: HeadStart, read_timeout: float) -> None:
        self.shared = RangeSet()
        self._comparison = comparison
        self._head_start = head_start
        self._read_timeout = read_timeout

    async def beside(self, fetch: Callable[[], Awaitable[None]], file: DownloadState) -> None:
        async def take(ranges: list[SharedRange]) -> None:
            if pieces := self._withdraw(ranges, file):
                await copies.start(self._copy_all, pieces, file)

        async with Group(limit=_COPIES_AT_ONCE) as copies, Group(limit=1) as comparing:
            since, time_limit = monotonic(), self._head_start.time_limit
            compared = await comparing.start(self._comparison.run, take, time_limit)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._head_start.left):
                    await compared
            if not compared.done() or 2 * self.shared.total < (file.size or 0):
                self._head_start.note_wasted(since)
            await fetch()
            comparing.cancel()

    def _withdraw(self, ranges: list[SharedRange], file: DownloadState) -> list[SharedRange]:
        """Those parts of them that have not arrived, and that no request will now bring."""
        pieces = []
        for each in ranges:
            self.shared.add(each.start, each.end)
            for start, end in file.scheduler.withdraw(each.start, each.end):
                pieces.append(
                    SharedRange(start, end, each.file, each.old_start + start - each.start)
                )
        return pieces

    async def _copy_all(self, pieces: list[SharedRange], file: DownloadState) -> None:
        buffer = memoryview(bytearray(_PIECE))
        for piece in pieces:
            reader = LocalReader(self._comparison.paths[piece.file], read_threads)
            try:
                await self._copy(reader, piece, buffer, file)
            except SinkError as failure:
                raise failure.error from failure.error.__cause__
            except (OSError, TransferError) as error:
                raise ContentError(f"{reader.name} cannot be read: {describe(error)}") from None

    async def _copy(
        self, reader: LocalReader, piece: SharedRange, buffer: memoryview, file: DownloadState
    ) -> None:
        position = piece.start
        async with asyncio.timeout(self._read_timeout):
            reply = await reader.open((piece.old_start, piece.old_start + piece.end - position))
        with contextlib.closing(reply):
            while position < piece.end:
                async with asyncio.timeout(self._read_timeout):
                    if not (count := await reply.readinto(buffer)):
                        raise ContentError("it has shrunk")
                await file.write(buffer[:count], position)
                file.counters.credit(None, count)
                position += count
