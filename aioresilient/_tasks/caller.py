"""Whose work a task is doing, so that callers can take turns at whatever they share."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class Caller:
    """One call on the I/O loop, and how much it holds. All tasks that it starts inherit it."""

    def __init__(self) -> None:
        self.slots = 0
        self.served_by: set[str] = set()
        """The hosts that have accepted a request for one of its files."""
        self.files: Counter[str] = Counter()
        """Open files, by kind."""
        self.in_threads: dict[object, float] = {}
        """Blocking calls that are running, and when each last showed a sign of life."""
        self.overdue: dict[object, float] = {}
        """Blocking calls that a cancel or a clean-up waits for, and until when."""


NOBODY = Caller()
"""Stands for all work outside the I/O loop."""
current_caller: ContextVar[Caller] = ContextVar("aioresilient_caller", default=NOBODY)


class FairQueue(Generic[T]):
    """A queue for each caller. The caller who holds least goes first, and equals take turns."""

    def __init__(self, held: Callable[[Caller], int]) -> None:
        self._held = held
        self._queues: dict[Caller, deque[T]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return (item for queue in self._queues.values() for item in queue)

    def add(self, caller: Caller, item: T, *, first: bool = False) -> None:
        queue = self._queues.setdefault(caller, deque())
        (queue.appendleft if first else queue.append)(item)
        self._length += 1

    def next_caller(self) -> Caller:
        return min(self._queues, key=self._held)

    def peek(self) -> T:
        return self._queues[self.next_caller()][0]

    def pop(self) -> T:
        caller = self.next_caller()
        queue = self._queues.pop(caller)
        item = queue.popleft()
        if queue:
            self._queues[caller] = queue
        self._length -= 1
        return item

    def discard(self, caller: Caller, item: T) -> None:
        if item in (queue := self._queues.get(caller, deque())):
            queue.remove(item)
            self._length -= 1
            if not queue:
                del self._queues[caller]
