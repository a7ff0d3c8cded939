"""A task or a thread in a `RateLimit`'s queue, which any thread can wake."""

import asyncio
import contextlib
import math
import queue
from typing import Any


class TaskWaiter:
    __slots__ = ("_future", "admitted", "loop")

    def __init__(self) -> None:
        self.admitted = False
        self.loop = asyncio.get_running_loop()
        self._future: asyncio.Future[None] | None = None

    @property
    def is_gone(self) -> bool:
        """Whether it can no longer use its turn, though it has not left the queue yet."""
        return (self._future is not None and self._future.cancelled()) or self.loop.is_closed()

    async def sleep(self, seconds: float) -> None:
        self._future = self.loop.create_future()
        timer = self.loop.call_later(seconds, self.resume) if seconds < math.inf else None
        try:
            await self._future
        finally:
            if timer is not None:
                timer.cancel()

    def wake(self) -> None:
        if asyncio._get_running_loop() is self.loop:
            self.resume()
        else:
            with contextlib.suppress(RuntimeError):  # Its loop has just been closed.
                self.loop.call_soon_threadsafe(self.resume)

    def resume(self, _cause: Any = None) -> None:
        """End the sleep, from the waiter's own loop."""
        if self._future is not None and not self._future.done():
            self._future.set_result(None)


class ThreadWaiter:
    __slots__ = ("_woken", "admitted")

    loop = None
    is_gone = False

    def __init__(self) -> None:
        self.admitted = False
        self._woken: queue.SimpleQueue[None] = queue.SimpleQueue()  # Its `put` is reentrant.

    def sleep(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._woken.get(timeout=seconds if seconds < math.inf else None)

    def wake(self) -> None:
        self._woken.put(None)
