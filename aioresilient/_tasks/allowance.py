"""A first-come, first-served budget of bytes or descriptors."""

import asyncio
from collections import deque


class Allowance:
    def __init__(self, total: int) -> None:
        self.total = total
        self._free = total
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def take(self, amount: int = 1) -> None:
        """Wait for `amount`. One that is above the total gets its turn when nothing is out."""
        if not self._queue and self._fits(amount):
            self._free -= amount
            return
        turn = asyncio.get_running_loop().create_future()
        self._queue.append((amount, turn))
        try:
            await turn
        except asyncio.CancelledError:
            self.give(0 if turn.cancelled() else amount)
            raise

    def give(self, amount: int = 1) -> None:
        self._free += amount
        while self._queue:
            wanted, turn = self._queue[0]
            if not turn.cancelled():
                if not self._fits(wanted):
                    return
                self._free -= wanted
                turn.set_result(None)
            self._queue.popleft()

    def _fits(self, amount: int) -> bool:
        return min(amount, self.total) <= self._free
