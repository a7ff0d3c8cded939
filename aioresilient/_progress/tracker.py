"""One call's progress. The I/O loop counts, and any thread may take a snapshot."""

import contextlib
import heapq
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.events import (
    Event,
    FileFailed,
    FileFinished,
    FilesListed,
    FilesPublished,
    SourcesResolved,
)
from aioresilient._model.location import locked_to
from aioresilient._model.resolved import Resolved
from aioresilient._progress.counters import Counters
from aioresilient._progress.snapshot import FileProgress, Progress

_RATE_WINDOW = 3.0
_FILES_SHOWN = 8


class ProgressTracker:
    """Adds up a call's events and its running files' counters, and passes the events on."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[Event], None]] = []
        """They are called on the I/O loop."""
        self.published: list[str] = []
        """Files under their final names, those that were there already included."""
        self.failed: list[FileFailed] = []
        self.general = Counters()
        """For the work that belongs to no file."""
        self._state = threading.Lock()
        self._pid = os.getpid()
        self._active: dict[object, tuple[Entry, Counters]] = {}
        self._files_total: int | None = None
        self._known_total = self._unknown = 0
        self._files_done = self._bytes_done = self._moved = self._retries = 0
        self._shown = self._new = 0
        self._fetched: Counter[str] = Counter()
        self.commit: str | None = None
        self._samples: deque[tuple[float, int]] = deque()

    def emit(self, event: Event) -> None:
        with self._state:
            if isinstance(event, FileFinished):
                self._count(event.entry, event.size)
            elif isinstance(event, FilesListed):
                self._expect(event.entries)
            elif isinstance(event, FilesPublished):
                self.published += event.paths
            elif isinstance(event, FileFailed):
                self.failed.append(event)
            elif isinstance(event, SourcesResolved):
                self.commit = _commit_of(event.sources)
        for listener in self.listeners:
            listener(event)

    def _expect(self, entries: Sequence[Entry]) -> None:
        self._files_total = len(entries)
        self._known_total = sum(entry.size or 0 for entry in entries)
        self._unknown = sum(entry.size is None for entry in entries)
        self._files_done = self._bytes_done = 0

    def _count(self, entry: Entry, size: int) -> None:
        self._files_done += 1
        self._bytes_done += size if entry.size is None else entry.size
        if entry.size is None:
            self._unknown -= 1
            self._known_total += size

    def track(self, entry: Entry, counters: Counters) -> object:
        """Show a file as on its way, until `untrack` is given what this returns."""
        key = object()
        with self._state:
            self._active[key] = entry, counters
            if not self._samples:  # So that the first snapshot has a rate, however late it comes.
                self._samples.append((time.monotonic(), counters.moved))
        return key

    def untrack(self, key: object) -> None:
        with self._state:
            _, counters = self._active.pop(key)
            self._moved += counters.moved
            self._retries += counters.retries
            self._new += counters.new
            for name, count in counters.fetched.items():
                self._fetched[name] += count

    def bytes_in_flight(self) -> int:
        """What is left of the files that are on their way and not waiting. On the I/O loop."""
        running = (counters for _, counters in self._active.values() if not counters.waiting)
        return sum(counters.size - counters.done for counters in running if counters.size)

    def is_resumable(self) -> bool:
        """Whether a cancel would lose next to nothing. On the I/O loop."""
        return all(counters.resumable for _, counters in self._active.values())

    def snapshot(self) -> Progress:
        # In a forked child nothing counts any more, and the lock may be held for ever.
        with self._state if self._pid == os.getpid() else contextlib.nullcontext():
            active = list(self._active.values())
            done, moved, new, retries = self._bytes_done, self._moved, self._new, self._retries
            fetched, waiting = self._fetched.copy(), None
            for counters in (self.general, *(counters for _, counters in active)):
                done += counters.done
                retries += counters.retries
                waiting = waiting or counters.waiting
                if counters.moved:  # Of hundreds of small files, most are waiting for a reply.
                    moved += counters.moved
                    new += counters.new
                    fetched.update(counters.fetched.copy())  # The I/O loop may be adding a name.
            done = self._shown = max(self._shown, done)
            total = self._total(active)
            if total is not None and self._files_done == self._files_total:
                done = total
            rate = self._rate(moved)
            largest = heapq.nlargest(_FILES_SHOWN, active, key=lambda pair: pair[1].size or 0)
            return Progress(
                bytes_done=done,
                bytes_total=total,
                files_done=self._files_done,
                files_total=self._files_total,
                rate=rate,
                time_left=(total - done) / rate if total is not None and rate else None,
                retries=retries,
                waiting=waiting,
                active=tuple(
                    FileProgress(
                        path=entry.path, bytes_done=counters.done, bytes_total=counters.size
                    )
                    for entry, counters in largest
                ),
                bytes_fetched=fetched.total(),
                bytes_reused=max(0, done - new),
                bytes_by_source=dict(fetched.most_common()),
                commit=self.commit,
            )

    def _total(self, active: list[tuple[Entry, Counters]]) -> int | None:
        learnt = [t.size for entry, t in active if entry.size is None and t.size is not None]
        if self._files_total is None or len(learnt) < self._unknown:
            return None
        # What was shown of a file that then shrank, or turned out to be absent, stays counted.
        return max(self._shown, self._known_total + sum(learnt))

    def _rate(self, moved: int) -> float:
        now, samples = time.monotonic(), self._samples
        if not moved:
            samples.clear()
        if not samples or now - samples[-1][0] > 0.05:
            samples.append((now, moved))
        while len(samples) > 2 and now - samples[1][0] > _RATE_WINDOW:
            samples.popleft()
        since, before = samples[0]
        return max(0, moved - before) / (now - since) if now > since else 0.0


def _commit_of(sources: Sequence[Resolved]) -> str | None:
    repository = locked_to(sources[0].manifest.source) if len(sources) == 1 else None
    return repository.revision if repository else None
