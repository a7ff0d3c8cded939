"""One call's progress. The I/O loop counts, and any thread may take a snapshot."""

import heapq
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from aioresilient._model.entry import Entry
from aioresilient._progress.snapshot import FileProgress, Progress

_RATE_WINDOW = 3.0
_FILES_SHOWN = 8


class Counters:
    """The counts of one file, or of one listing. Callers that share a transfer read the same."""

    __slots__ = ("_until", "_why", "done", "moved", "retries", "size")

    def __init__(self, size: int | None = None) -> None:
        self.size = size
        self.done = 0
        """The most that the file has ever held, so that starting again does not lower it."""
        self.moved = 0
        self.retries = 0
        self._why: str | None = None
        self._until = 0.0

    def wait(self, why: str, seconds: float) -> None:
        self._why, self._until = why, time.monotonic() + seconds

    @property
    def waiting(self) -> str | None:
        return self._why if time.monotonic() < self._until else None


class ProgressTracker:
    def __init__(self) -> None:
        self.landed: list[str] = []
        """Files under their final names, those that were there already included."""
        self.on_landed: Callable[[], None] | None = None
        self.asking = Counters()
        """For the requests that belong to no file."""
        self._state = threading.Lock()
        self._active: dict[object, tuple[Entry, Counters]] = {}
        self._files_total: int | None = None
        self._known_total = self._unknown = 0
        self._files_done = self._bytes_done = self._moved = self._retries = 0
        self._shown = 0
        self._samples: deque[tuple[float, int]] = deque()

    def expect(self, entries: Sequence[Entry]) -> None:
        """Start counting these files, also again after a source has changed."""
        with self._state:
            self._files_total = len(entries)
            self._known_total = sum(entry.size or 0 for entry in entries)
            self._unknown = sum(entry.size is None for entry in entries)
            self._files_done = self._bytes_done = 0

    def follow(self, entry: Entry, tally: Counters) -> object:
        """Show a file as on its way, until `unfollow` is given what this returns."""
        ticket = object()
        with self._state:
            self._active[ticket] = entry, tally
            if not self._samples:  # So that the first snapshot has a rate, however late it comes.
                self._samples.append((time.monotonic(), tally.moved))
        return ticket

    def unfollow(self, ticket: object) -> None:
        with self._state:
            _, tally = self._active.pop(ticket)
            self._moved += tally.moved
            self._retries += tally.retries

    def count(self, entry: Entry, size: int) -> None:
        """The file is dealt with. `size` matters if the entry has none."""
        with self._state:
            self._files_done += 1
            self._bytes_done += size if entry.size is None else entry.size
            if entry.size is None:
                self._unknown -= 1
                self._known_total += size

    def land(self, paths: Iterable[str]) -> None:
        self.landed.extend(paths)
        if self.on_landed is not None:
            self.on_landed()

    def snapshot(self) -> Progress:
        with self._state:
            active = list(self._active.values())
            tallies = [self.asking, *(tally for _, tally in active)]
            done = self._shown = max(self._shown, self._bytes_done + sum(t.done for t in tallies))
            total = self._total(active)
            if total is not None and self._files_done == self._files_total:
                done = total
            rate = self._rate(self._moved + sum(tally.moved for tally in tallies))
            largest = heapq.nlargest(_FILES_SHOWN, active, key=lambda pair: pair[1].size or 0)
            return Progress(
                bytes_done=done,
                bytes_total=total,
                files_done=self._files_done,
                files_total=self._files_total,
                rate=rate,
                time_left=(total - done) / rate if total is not None and rate else None,
                retries=self._retries + sum(tally.retries for tally in tallies),
                waiting=next(filter(None, (tally.waiting for tally in tallies)), None),
                active=tuple(
                    FileProgress(path=entry.path, bytes_done=tally.done, bytes_total=tally.size)
                    for entry, tally in largest
                ),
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
