"""How the limiter ends a request that is silent, or whose slot it wants back."""

import asyncio
from typing import Any

from aioresilient._engine.ranges.mirror import Mirror
from aioresilient._model.failures import TransientError
from aioresilient._requests.host import Slot


class Interruptible:
    """Lets the limiter end a request: quietly if it is preempted, and else as a timeout."""

    def __init__(self, slot: Slot, mirror: Mirror) -> None:
        self._slot = slot
        self._mirror = mirror
        self._timer = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        self._slot.timer = await self._timer.__aenter__()

    async def __aexit__(self, *failure: Any) -> bool:
        slot, mirror = self._slot, self._mirror
        slot.timer = None
        try:
            await self._timer.__aexit__(*failure)
        except TimeoutError:
            if slot.preempted:
                return True
            mirror.exceeded_timeout = max(mirror.exceeded_timeout, slot.read_timeout)
            # A server that has served ranges may refuse one too many by never answering it.
            raise TransientError(
                f"{mirror.reader.name} was silent for {slot.read_timeout:.2g} s",
                pushback=slot.answered_at is None and bool(mirror.ranged),
            ) from None
        return False
