"""How many files a client works on at once, and whose file is next."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from aioresilient._model.entry import SMALL, Entry
from aioresilient._requests.descriptors import descriptors
from aioresilient._tasks.caller import Caller, FairQueue, current_caller

_MOST = {"small": 256, "large": 48, "unsized": 128}
_HUGE = 64 << 20


class OpenFileLimit:
    """Files of three kinds, so that no kind waits behind another.

    An open file cannot be made to give way. So a caller's first file may go beyond the limit, as
    far as descriptors allow, and need not wait for the end of anyone's slow download.
    """

    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        self._queues = {kind: _queue_for(kind) for kind in _MOST}

    async def acquire(self, entry: Entry) -> Callable[[], None]:
        """Wait until the file may be opened. Call the result once it is closed."""
        kind, caller = self._kind(entry), current_caller.get()
        if not self._queues[kind] and self._has_room(kind, caller):
            self._count(kind, caller, 1)
        else:
            await self._queue(kind, caller)
        return partial(self._release, kind, caller)

    async def _queue(self, kind: str, caller: Caller) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues[kind].add(caller, turn)
        self._dispatch(kind)
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._queues[kind].discard(caller, turn)
                self._dispatch(kind)
            else:
                self._release(kind, caller)
            raise

    def _release(self, kind: str, caller: Caller) -> None:
        self._count(kind, caller, -1)
        self._dispatch(kind)

    def batches(self, entries: Sequence[Entry]) -> list[tuple[list[Entry], int]]:
        """One call's files by kind, each with how many of them to start at once."""
        # Few huge files at once: they land one after another, and each is hashed in step.
        limits = _MOST | {"huge": 8, "large": 32}
        by_kind: dict[str, list[Entry]] = {}
        for entry in entries:
            kind = "huge" if (entry.size or 0) > _HUGE else self._kind(entry)
            by_kind.setdefault(kind, []).append(entry)
        return [(by_kind[kind], limits[kind]) for kind in sorted(by_kind)]

    def _kind(self, entry: Entry) -> str:
        if entry.size is None:
            return "unsized"
        return "small" if entry.size <= SMALL else "large"

    def _dispatch(self, kind: str) -> None:
        queue = self._queues[kind]
        while queue and self._has_room(kind, caller := queue.next_caller()):
            if not (turn := queue.pop()).cancelled():
                self._count(kind, caller, 1)
                turn.set_result(None)

    def _has_room(self, kind: str, caller: Caller) -> bool:
        """One file is always allowed, so that the end of one of our own files wakes the queue."""
        held, share = self._open[kind], descriptors.share(kind)
        if caller.files[kind]:
            return held < _MOST[kind] and descriptors.in_use[kind] < share
        return not held or descriptors.in_use[kind] < min(1.5 * share, 1024)

    def _count(self, kind: str, caller: Caller, step: int) -> None:
        self._open[kind] += step
        caller.files[kind] += step
        descriptors.in_use[kind] += step


def _queue_for(kind: str) -> FairQueue[asyncio.Future[None]]:
    return FairQueue(lambda caller: caller.files[kind])
