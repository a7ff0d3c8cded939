"""Finding out whether a file is worth splitting, before it is split.

A cold caching proxy answers each range by fetching the whole file, and a server that rations
requests refuses all but a few. So a file starts as one request for all of it, and a second asks for
its last byte. Only if that byte comes before the first request is halfway do others follow.
Whatever else becomes of the probe, the first request goes on to the end, as curl's would.
"""

import asyncio
import contextlib
import math

from aioresilient._engine.ranges.interruptible import Interruptible
from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._engine.ranges.request import EARLIEST
from aioresilient._engine.ranges.state import DownloadState
from aioresilient._model.failures import RestartError
from aioresilient._requests.host import Slot, SlotOwner
from aioresilient._requests.retrying import LONGEST_READ_TIMEOUT, RequestLimits, RequestRetry
from aioresilient._retry import RetryEvent
from aioresilient.errors import TransferError


class RangeProbe(RequestRetry):
    def __init__(self, limits: RequestLimits, mirror: Mirror, file: DownloadState) -> None:
        super().__init__(limits, mirror.host, SlotOwner(), file.counters, mirror.reader.name)
        self._mirror = mirror
        self._file = file

    async def has_random_access(self) -> bool:
        with contextlib.suppress(TransferError, RestartError):
            while (verdict := await self.run(self._attempt)) is None:
                pass  # It has given its slot to another caller.
            return verdict
        return False

    async def _attempt(self, slot: Slot) -> bool | None:
        file, size = self._file, self._file.size
        assert size is not None
        half = file.scheduler.unread_bytes / 2  # What is being copied is no part of the race.
        # Silence is an answer too. To ask again might start one more whole fetch.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_READ_TIMEOUT), Interruptible(slot, self._mirror):
                slot.note_request(math.inf)
                self._mirror.probe_unserved, file.counters.resumable = True, False
                with contextlib.closing(await self._mirror.reader.open((size - 1, size))) as reply:
                    is_the_end = reply.ranged and reply.offset >= size - 1 - EARLIEST
                    came = is_the_end and await reply.readinto(memoryview(bytearray(1))) > 0
                    self._mirror.probe_unserved = not came
                    return came and file.scheduler.unread_bytes > half
        return None if slot.preempted else False

    @property
    def _file_served(self) -> bool:
        return True

    def _note_failure(self, error: Exception) -> None:
        super()._note_failure(error)
        self._mirror.note_failure(error)

    def retrying(self, event: RetryEvent) -> None:
        """The file does not wait for this."""
