"""A call's progress, from the worker that runs it to the tracker in the parent."""

import itertools
from collections.abc import Callable

from aioresilient._model.entry import Entry
from aioresilient._model.events import Event
from aioresilient._progress.counters import Counters
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._workers.messages import Report, Transferring


class RecordingTracker(ProgressTracker):
    """In the worker. It adds nothing up, and only keeps what happened for the next report."""

    def __init__(self) -> None:
        super().__init__()
        self._updates: list[Event | Transferring] = []
        self._running: dict[object, Transferring] = {}
        self._keys = itertools.count()

    def emit(self, event: Event) -> None:
        self._updates.append(event)

    def track(self, entry: Entry, counters: Counters) -> object:
        key = next(self._keys)
        self._running[key] = Transferring(key, entry.path, entry.size, counters, over=False)
        return key

    def untrack(self, key: object) -> None:
        self._updates.append(self._running.pop(key)._replace(over=True))

    def report(self, call: int) -> Report:
        updates, self._updates = self._updates, []
        return Report(call, [*updates, *self._running.values()], self.general)


class Replay:
    """In the parent. It does to the caller's tracker what the worker's engine did to its own."""

    def __init__(self, tracker: ProgressTracker, emit: Callable[[Event], None]) -> None:
        self._tracker = tracker
        self._emit = emit
        self._tracked: dict[int, tuple[object, Counters]] = {}
        self._general_retries = 0

    def apply(self, report: Report) -> None:
        for update in report.updates:
            if isinstance(update, Transferring):
                self._update_file(update)
            else:
                self._emit(update)
        general = self._tracker.general
        general.retries += report.general.retries - self._general_retries
        self._general_retries = report.general.retries
        general.wait_as(report.general)

    def close(self) -> None:
        """A worker that has died leaves files that seem to be on their way."""
        while self._tracked:
            self._tracker.untrack(self._tracked.popitem()[1][0])

    def _update_file(self, file: Transferring) -> None:
        if file.key not in self._tracked:
            entry, counters = Entry(path=file.path, urls=(), size=file.size), Counters(file.size)
            self._tracked[file.key] = self._tracker.track(entry, counters), counters
        key, counters = self._tracked[file.key]
        for name in Counters.__slots__:
            setattr(counters, name, getattr(file.counters, name))
        if file.over:
            self._tracker.untrack(key)
            del self._tracked[file.key]
