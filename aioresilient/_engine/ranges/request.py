"""One request's part in a fetch: ask, believe what the reply says of itself, and pass bytes on."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from aioresilient._engine.ranges.mirror import Place
from aioresilient._engine.ranges.scheduler import Lease
from aioresilient._engine.ranges.state import OVERLAP, Assembly, SizeMismatchError
from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._model.ranges import ByteRange
from aioresilient._requests.host import Slot
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._requests.retrying import LONGEST_SILENCE
from aioresilient._sources.base import Reply

_MISSES_ALLOWED = 2
_EARLIEST = 1 << 20
"""How far before the bytes that were asked for a range may start, as a cache's blocks do."""


class Watch:
    """Lets the pool interrupt a stream: quietly if it is dismissed, and else as a failure."""

    def __init__(self, stream: Slot, place: Place) -> None:
        self._stream = stream
        self._place = place
        self._alarm = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        self._stream.alarm = await self._alarm.__aenter__()

    async def __aexit__(self, *failure: Any) -> bool:
        stream, place = self._stream, self._place
        stream.alarm = None
        try:
            await self._alarm.__aexit__(*failure)
        except TimeoutError:
            if stream.dismissed:
                return True
            place.endured = max(place.endured, stream.silence)
            raise TransientError(
                f"{place.reader.name} was silent for {stream.silence:.2g} s"
            ) from None
        return False


class Reading:
    """It holds one lease at a time, and gives back what it has not read."""

    def __init__(
        self,
        pool: ConnectionLimiter,
        file: Assembly,
        place: Place,
        stream: Slot,
        lease: Lease,
        recruit: Callable[[], None],
        has_ranges: Callable[[], bool],
    ) -> None:
        self._recruit = recruit
        self._has_ranges = has_ranges
        self._pool = pool
        self._file = file
        self._place = place
        self._stream = stream
        self._lease: Lease | None = lease
        self._position = 0
        """Where in the file the reply's next byte belongs."""
        self._buffer = memoryview(b"")
        self._whole = False
        """The reply is the whole file, whatever was asked for."""
        self.gained = 0

    async def run(self, silence: float) -> None:
        try:
            async with Watch(self._stream, self._place):
                await self._request(silence)
        finally:
            self._give_back()

    def _give_back(self) -> None:
        if self._lease is not None:
            self._place.spans.add(self._lease.start, self._lease.position)
            self._file.scheduler.give_back(self._lease)
            self._lease = None

    async def _request(self, silence: float) -> None:
        stream, place, lease = self._stream, self._place, self._lease
        assert lease is not None
        span = self._span(lease)
        stream.ask(max(silence, place.first_byte))
        reply = await place.reader.open(span)
        try:
            stream.note_answer(silence)
            if await self._accept(reply, span, lease):
                await self._drain(reply, lease)
        finally:
            reply.close()

    def _span(self, lease: Lease) -> ByteRange | None:
        file = self._file
        if self._place.misses >= _MISSES_ALLOWED or (not lease.position and file.asks_for_whole):
            return None
        return max(0, lease.position - (0 if file.identified else OVERLAP)), lease.end

    async def _accept(self, reply: Reply, span: ByteRange | None, lease: Lease) -> bool:
        """Say whether the reply is worth reading."""
        place, file = self._place, self._file
        ranged = span is not None and reply.ranged
        if reply.offset > lease.position or (ranged and reply.offset < lease.position - _EARLIEST):
            place.misses += 1
            raise TransientError(f"{place.reader.name} sent another range than was asked for")
        first = file.sink is None
        if not await file.accept(reply, place.reader.name):
            return False
        if span is not None or place.misses >= _MISSES_ALLOWED:
            # One whole reply from a place that had ranges may be a cache's miss, so ask again.
            place.ranged = None if place.ranged and not ranged else ranged
        if first and ranged and not file.identified and file.scheduler.free_bytes:
            return False  # Only a single reply is surely of a single version, so ask for it all.
        self._whole = not ranged
        self._stream.replaceable = file.resumable and place.ranged is not False
        self._recruit()
        return ranged or not file.following

    async def _drain(self, reply: Reply, lease: Lease) -> None:
        file, whole = self._file, self._whole
        self._position = reply.offset
        self._buffer = self._pool.take_buffer(lease.end - lease.position)
        file.following |= whole
        try:
            ended = await self._read_lease(reply)
            while whole and not ended and not self._stream.dismissed and self._lease_next():
                ended = await self._read_lease(reply)
            if ended:
                self._note_end()
            elif whole and reply.size is None:
                await self._check_end(reply)
        finally:
            file.following &= not whole
        self._pool.return_buffer(self._buffer)

    async def _check_end(self, reply: Reply) -> None:
        """Without a digest, only the end of the stream shows that the size is the right one."""
        file = self._file
        if file.entry.digest is None and self._position == file.size and await self._read(reply, 1):
            raise SizeMismatchError(
                f"{self._place.reader.name} holds more than {file.size:,} bytes"
            )

    def _lease_next(self) -> bool:
        """A stream of the whole file goes on to the next bytes that are still wanted."""
        following = self._file.scheduler.take(32 << 20, at_or_after=self._position)
        if following is not None:
            self._give_back()
            self._lease = following
        return following is not None

    async def _read_lease(self, reply: Reply) -> bool:
        """Read up to the lease's end, which a thief may lower. Say whether the reply ended."""
        lease = self._lease
        assert lease is not None
        while lease.position < lease.end and not self._stream.dismissed:
            since = monotonic()
            count = await self._read(reply, lease.end - self._position)
            if not count:
                return True
            start, self._position = self._position, self._position + count
            repeated = min(count, lease.position - start)
            if repeated:
                self._pass_over(self._buffer[:repeated], start)
            if new := self._buffer[repeated : min(count, lease.end - start)]:
                if lease.since is None and self._file.divisible:
                    lease.since = since  # Before its first piece, any stream would look slow.
                await self._deliver(new, lease)
            elif self._whole and self._has_ranges():
                self._stream.dismissed = True
        return False

    async def _read(self, reply: Reply, most: int) -> int:
        stream, pool = self._stream, self._pool
        stream.listening_since = now = monotonic()
        if self._place.ranged is False and stream.answered_at:
            # To replace it would cost all the time that it has run, so wait as long for it.
            stream.silence = max(stream.silence, min(now - stream.answered_at, LONGEST_SILENCE))
        count = await reply.readinto(self._buffer[:most])
        pool.count(stream, count)
        if (rest := pool.charge(count)) > 0:
            await asyncio.sleep(rest)
        return count

    def _pass_over(self, data: memoryview, start: int) -> None:
        if not self._file.agrees_with(data, start):
            raise SourceChangedError(f"{self._place.reader.name} changed while it was being read")
        self.gained += self._file.note_passed(start + len(data))

    async def _deliver(self, data: memoryview, lease: Lease) -> None:
        offset = lease.position
        lease.position += len(data)  # Before the write, so that no thief is given these bytes.
        try:
            await self._file.write(data, offset)
        except BaseException:
            lease.position = offset
            raise
        self.gained += len(data)
        if offset == lease.start:
            place = self._place
            if not self._whole:
                place.misses, place.endured = 0, 0.0
            place.note_success()
            self._recruit()

    def _note_end(self) -> None:
        """The reply has ended before the lease. A range may; the next request gets the rest."""
        file, lease, whole = self._file, self._lease, self._whole
        assert lease is not None
        if whole and file.size is None:
            if self._position < lease.position:
                raise SourceChangedError(
                    f"{self._place.reader.name} changed while it was being read"
                )
            file.set_size(self._position)
        elif whole or lease.position == lease.start:
            self._place.misses += not whole
            raise TransientError(
                f"{self._place.reader.name} ended early, at byte {self._position:,}"
            )
