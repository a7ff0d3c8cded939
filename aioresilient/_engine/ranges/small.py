"""A small file of known size, by one plain request to its only place.

Thousands of these cost more to schedule than to move, so they skip the ranges and their workers.
Those take over where a reply turns out to be anything but the whole file, promptly.
"""

from time import monotonic

from aioresilient._engine.kit import Kit
from aioresilient._engine.ranges.mirror import Place
from aioresilient._engine.ranges.request import Watch
from aioresilient._model.entry import Entry
from aioresilient._progress.tracker import Counters
from aioresilient._requests.host import Slot
from aioresilient._requests.retrying import Effort
from aioresilient._retry import is_transient


class SmallRead:
    streams = 0

    def __init__(self, kit: Kit, place: Place, entry: Entry, tally: Counters) -> None:
        assert entry.size is not None
        self._pool = kit.pool
        self._place = place
        self._split = entry.split
        self._data = bytearray(entry.size)
        self._tally = tally
        self._effort = Effort(kit, tally, [place.host])

    async def run(self) -> memoryview:
        """As much of the file's start as came."""
        return await self._effort.run(self._transfer, self._place.reader.name)

    async def _transfer(self) -> memoryview:
        effort, place, host = self._effort, self._place, self._place.host
        stream = await effort.slot(host, self)
        assert stream is not None
        try:
            if host.paused_until <= monotonic():
                async with Watch(stream, place):
                    await self._read(stream, effort.silence(host, place.endured))
        except Exception as error:
            if not is_transient(error):
                raise
            effort.note_failure(host, error)
            if not stream.received:
                raise
        finally:
            self._pool.release(stream)
        return memoryview(self._data)[: stream.received]

    async def _read(self, stream: Slot, silence: float) -> None:
        place, tally, data = self._place, self._tally, memoryview(self._data)
        stream.ask(max(silence, place.first_byte))
        reply = await place.reader.open(None)
        try:
            stream.note_answer(silence)
            if reply.offset or reply.size not in (None, len(data)):
                return
            stream.replaceable = self._split
            while stream.received < len(data) and not stream.dismissed:
                stream.listening_since = monotonic()
                if not (count := await reply.readinto(data[stream.received :])):
                    return
                self._pool.count(stream, count)
                tally.moved += count
                tally.done = max(tally.done, stream.received)
            place.host.note_success()
        finally:
            reply.close()
