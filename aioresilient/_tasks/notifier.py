"""A condition variable for one event loop, which needs no lock."""

import asyncio
import contextlib


class Notifier:
    """Check the condition, then `wait`, with no `await` in between."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        """Wake all who wait now."""
        self._event.set()
        self._event.clear()

    async def wait(self, timeout: float | None = None) -> None:
        if timeout is None:
            await self._event.wait()
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
