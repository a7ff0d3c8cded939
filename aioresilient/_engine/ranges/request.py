"""One try at a range: ask, check what the reply says of itself, and write its bytes."""

import asyncio
from collections.abc import Callable
from time import monotonic

from aioresilient._engine.ranges.interruptible import Interruptible
from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._engine.ranges.state import DownloadState
from aioresilient._engine.sinks.window import Window
from aioresilient._model.failures import SizeMismatchError, SourceChangedError, TransientError
from aioresilient._model.overlap import OVERLAP
from aioresilient._model.ranges import ByteRange
from aioresilient._model.scheduler import ENDLESS, LONGEST_REQUEST, Lease
from aioresilient._requests.host import Slot
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._requests.retrying import LONGEST_READ_TIMEOUT
from aioresilient._sources.base import Reply

MISSES_ALLOWED = 2
_LONGEST_SKIP = 16 << 20
"""How many bytes to read again, rather than ask a server that rations requests for another."""
EARLIEST = 1 << 20
"""How far before the bytes that were asked for a range may start, as a cache's blocks do."""


class RangeRequest:
    """It holds one lease at a time, and gives back what it has not read."""

    def __init__(
        self,
        limiter: ConnectionLimiter,
        file: DownloadState,
        mirror: Mirror,
        slot: Slot,
        lease: Lease,
        *,
        on_progress: Callable[[], None],
        has_ranges: Callable[[], bool],
        to_the_end: bool,
    ) -> None:
        """`to_the_end` asks for all free bytes after the lease too, and reads on into them."""
        self._to_the_end = to_the_end
        self._on_progress = on_progress
        self._has_ranges = has_ranges
        self._limiter = limiter
        self._file = file
        self._mirror = mirror
        self._slot = slot
        self._lease: Lease | None = lease
        self._position = 0
        """Where in the file the reply's next byte belongs."""
        self._buffer = memoryview(b"")
        self._whole = False
        """The reply is the whole file, whatever was asked for."""
        self._end = ENDLESS
        """Of what was asked for."""
        self._has_delivered = False
        self.asked_for_range = False
        self.gained = 0
        """New bytes, which are progress to the retry."""
        self.unread: ByteRange = (0, 0)
        """What it gave back at its end."""

    async def run(self, timeout: float) -> None:
        try:
            async with Interruptible(self._slot, self._mirror):
                await self._request(timeout)
        finally:
            self._give_back()

    def _give_back(self) -> None:
        if self._lease is not None:
            self._mirror.delivered.add(self._lease.start, self._lease.position)
            self.unread = self._lease.position, self._lease.end
            self._file.scheduler.give_back(self._lease)
            self._lease = None

    async def _request(self, timeout: float) -> None:
        slot, mirror, lease = self._slot, self._mirror, self._lease
        assert lease is not None
        span = self._span(lease)
        if span is not None:
            self.asked_for_range, self._end = True, span[1]
        slot.note_request(max(timeout, mirror.reply_timeout))
        reply = await mirror.reader.open(span)
        try:
            slot.note_answer(timeout)
            if await self._accept(reply, span, lease):
                await self._drain(reply, lease)
        finally:
            reply.close()

    def _span(self, lease: Lease) -> ByteRange | None:
        file = self._file
        from_zero = file.weak if lease.position else file.asks_for_whole
        if from_zero or self._mirror.misses >= MISSES_ALLOWED:
            return None
        end = lease.end
        if self._to_the_end and file.known_version is None:
            if (gap := file.scheduler.next_free(end)) and gap[0] == end:
                end = gap[1]
            is_all = not lease.position and (end == file.size or end == ENDLESS)
            if is_all and self._limiter.ceiling == 1 and (file.size or 0) <= LONGEST_REQUEST:
                return None
            end = min(end, lease.position + LONGEST_REQUEST)
        return max(0, lease.position - (0 if file.identified else OVERLAP)), end

    async def _accept(self, reply: Reply, span: ByteRange | None, lease: Lease) -> bool:
        """Say whether the reply is worth reading."""
        mirror, file = self._mirror, self._file
        ranged = span is not None and reply.ranged
        if reply.offset > lease.position or (ranged and reply.offset < lease.position - EARLIEST):
            mirror.misses += 1
            raise TransientError(f"{mirror.reader.name} sent another range than was asked for")
        first = file.sink is None
        if not await file.accept(reply, mirror.reader.name):
            return False
        if file.weak:
            mirror.ranged = False
        elif span is not None or mirror.misses >= MISSES_ALLOWED:
            # One whole reply from a mirror that had ranges may be a cache's miss, so ask again.
            mirror.ranged = None if mirror.ranged and not ranged else ranged
        if first and ranged and not file.identified and file.scheduler.next_free(self._end):
            return False  # Only a single reply is surely of a single version, so ask for it all.
        self._whole = not ranged
        self._slot.replaceable = file.resumable and mirror.ranged is not False
        self._on_progress()
        return ranged or not file.streaming

    async def _drain(self, reply: Reply, lease: Lease) -> None:
        file, whole = self._file, self._whole
        self._position = reply.offset
        self._buffer = self._limiter.take_buffer(lease.end - lease.position)
        file.streaming |= whole
        try:
            ended = await self._read_lease(reply)
            while not ended and not self._slot.preempted and self._lease_next():
                ended = await self._read_lease(reply)
            if ended:
                self._note_end()
            elif whole and reply.size is None:
                await self._check_end(reply)
        finally:
            file.streaming &= not whole
        self._limiter.return_buffer(self._buffer)

    async def _check_end(self, reply: Reply) -> None:
        """Without a digest, only the end of the reply shows that the size is the right one."""
        file = self._file
        if file.entry.digest is None and self._position == file.size and await self._read(reply, 1):
            raise SizeMismatchError(
                f"{self._mirror.reader.name} holds more than {file.size:,} bytes"
            )

    def _lease_next(self) -> bool:
        """Go on to the next bytes of the reply that no other request has taken."""
        file, position = self._file, self._position
        if self._whole:
            length = 32 << 20
        else:
            gap, skip = file.scheduler.next_free(position), self._mirror.rationed * _LONGEST_SKIP
            if gap is None or gap[0] >= self._end or gap[0] > position + skip:
                return False
            usual = self._limiter.range_length(self._mirror.host, file.scheduler.unread_bytes)
            length = file.lease_length(usual)
        next_lease = file.scheduler.take(length, at_or_after=position)
        if next_lease is not None:
            self._give_back()
            self._lease = next_lease
        return next_lease is not None

    async def _read_lease(self, reply: Reply) -> bool:
        """Read to the lease's end, which work stealing may lower. Say if the reply ended first."""
        lease = self._lease
        assert lease is not None
        window = self._file.window
        while lease.position < lease.end and not self._slot.preempted:
            if window is not None and lease.position >= window.end:
                await self._wait_for_room(window, lease)
                continue
            since, end = monotonic(), lease.end if window is None else min(lease.end, window.end)
            count = await self._read(reply, end - self._position)
            if not count:
                return True
            start, self._position = self._position, self._position + count
            repeated = min(count, lease.position - start)
            if repeated:
                self._skip(self._buffer[:repeated], start)
            if new := self._buffer[repeated : min(count, lease.end - start)]:
                if lease.since is None and self._file.divisible:
                    lease.since = since  # Before its first piece, any request would look slow.
                await self._deliver(new, lease)
            elif self._whole and self._has_ranges():
                self._slot.preempted = True
        return False

    async def _wait_for_room(self, window: Window, lease: Lease) -> None:
        """Room comes only once all earlier bytes have, so give way if nobody is reading those."""
        if self._file.scheduler.has_free_before(lease.position):
            self._slot.preempted = True
        else:
            await window.moved.wait(timeout=0.1)

    async def _read(self, reply: Reply, most: int) -> int:
        slot, limiter = self._slot, self._limiter
        slot.waiting_since = now = monotonic()
        if self._mirror.ranged is False and slot.answered_at:
            # To replace it would cost all the time that it has run, so wait as long for it.
            slot.read_timeout = max(
                slot.read_timeout, min(now - slot.answered_at, LONGEST_READ_TIMEOUT)
            )
        count = await reply.readinto(self._buffer[:most])
        limiter.count(slot, count)
        if (delay := limiter.throttle(count)) > 0:
            await asyncio.sleep(delay)
        return count

    def _skip(self, data: memoryview, start: int) -> None:
        if not self._file.overlap.agrees(data, start):
            raise SourceChangedError(f"{self._mirror.reader.name} changed while it was being read")
        self.gained += self._file.note_skipped(start + len(data))

    async def _deliver(self, data: memoryview, lease: Lease) -> None:
        offset = lease.position
        lease.position += len(data)  # Before the write, so that these bytes cannot be stolen.
        try:
            await self._file.write(data, offset)
        except BaseException:
            lease.position = offset
            raise
        self.gained += len(data)
        self._file.counters.credit(self._mirror.name, len(data))
        if not self._has_delivered:
            self._has_delivered, mirror = True, self._mirror
            if not self._whole:
                mirror.misses, mirror.exceeded_timeout = 0, 0.0
            mirror.note_success()
            self._on_progress()

    def _note_end(self) -> None:
        """The reply has ended before the lease. A range may; the next request gets the rest."""
        file, lease, whole = self._file, self._lease, self._whole
        assert lease is not None
        if whole and file.size is None:
            if self._position < lease.position:
                raise SourceChangedError(
                    f"{self._mirror.reader.name} changed while it was being read"
                )
            file.set_size(self._position)
        elif whole or not self._has_delivered:
            self._mirror.misses += not whole
            raise TransientError(
                f"{self._mirror.reader.name} ended early, at byte {self._position:,}"
            )
