"""A small file of known size, by one plain request to its only mirror.

Thousands of these cost more to schedule than to move, so they skip the scheduling of ranges. That
takes over where a reply turns out to be anything but the whole file.
"""

from time import monotonic

from aioresilient._engine.ranges.interruptible import Interruptible
from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._model.entry import Entry
from aioresilient._progress.counters import Counters
from aioresilient._requests.host import Slot, SlotOwner
from aioresilient._requests.retrying import RequestLimits, RequestRetry


class SmallFileRequest(RequestRetry):
    def __init__(
        self, limits: RequestLimits, mirror: Mirror, entry: Entry, counters: Counters
    ) -> None:
        assert entry.size is not None
        super().__init__(limits, mirror.host, SlotOwner(), counters, mirror.reader.name)
        self._mirror = mirror
        self._split = entry.split
        self._size = entry.size
        self._data = memoryview(b"")

    async def read(self) -> memoryview:
        """As much of the file's start as came."""
        await self.run(self._attempt)
        return self._data[: self.own_progress]

    async def ready(self) -> bool:
        """What is left after a cut is a range, and so is retried as one."""
        return not self.own_progress and await self._acquire(can_fail_over=False)

    async def _attempt(self, slot: Slot) -> None:
        mirror, counters = self._mirror, self._counters
        timeout = self.read_timeout(mirror.exceeded_timeout)
        async with Interruptible(slot, mirror):
            slot.note_request(max(timeout, mirror.reply_timeout))
            reply = await mirror.reader.open(None)
            try:
                slot.note_answer(timeout)
                if reply.offset or reply.size not in (None, self._size):
                    return
                slot.replaceable = self._split
                # Only now, since hundreds wait for a reply, and would crowd the CPU's cache.
                data = self._data = memoryview(bytearray(self._size))
                while self.own_progress < len(data) and not slot.preempted:
                    slot.waiting_since = monotonic()
                    if not (count := await reply.readinto(data[self.own_progress :])):
                        return
                    self._limits.limiter.count(slot, count)
                    self.own_progress += count
                    counters.moved += count
                    counters.credit(mirror.name, count)
                    counters.done = max(counters.done, self.own_progress)
                mirror.host.note_success()
            finally:
                reply.close()
