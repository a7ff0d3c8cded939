"""Back-pressure from sinks that keep bytes in memory until they can pass them on.

A file reserves the least memory that it can make progress with before it asks for any connection,
and after that takes only what is spare. So a read that waits for room waits for its own sink alone,
and never for another file, which might need that read's slot.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aioresilient._model.scheduler import ENDLESS
from aioresilient._tasks.notifier import Notifier


class MemoryBudget:
    """Shared by the files of one call."""

    def __init__(self, total: int) -> None:
        self._free = total
        self._queue = asyncio.Lock()
        self._released = Notifier()

    @contextlib.asynccontextmanager
    async def reserve(self, count: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._free < count:
                await self._released.wait()
            self._free -= count
        try:
            yield
        finally:
            self.release(count)

    def take_spare(self, most: int) -> int:
        """Nothing while a file waits for its reservation."""
        count = 0 if self._queue.locked() else max(0, min(most, self._free))
        self._free -= count
        return count

    def release(self, count: int) -> None:
        self._free += count
        self._released.notify()


class Window:
    """How far into a file its sink can take bytes."""

    def __init__(self, budget: MemoryBudget, reserved: int, size: int | None) -> None:
        self.end = reserved
        """It only grows. It is the bytes that were freed, plus the memory that the file holds."""
        self.moved = Notifier()
        self._budget = budget
        self._size = size
        self._borrowed = 0
        self.free(0)

    def free(self, count: int) -> None:
        """The sink has let go of so many bytes, from any part of the file."""
        returned = min(count, self._borrowed)
        self._budget.release(returned)
        self.end += count - returned
        taken = self._budget.take_spare((self._size or ENDLESS) - self.end)
        self._borrowed += taken - returned
        self.end += taken
        self.moved.notify()

    def close(self) -> None:
        self._budget.release(self._borrowed)
        self._borrowed = 0
