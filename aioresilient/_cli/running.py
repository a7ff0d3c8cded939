"""Running the engine on the I/O loop while the main thread shows its progress and warnings."""

import collections
import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Protocol, TypeVar

from aioresilient._cli.output import Output
from aioresilient._progress.snapshot import Progress
from aioresilient._progress.terminal import TerminalDisplay
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._tasks.loop import LoopTask

T = TypeVar("T")

_REFRESH_INTERVAL = 0.1
_JSON_INTERVAL = 0.5
_TOTALS = (
    "files_done",
    "files_total",
    "bytes_done",
    "bytes_total",
    "bytes_fetched",
    "bytes_reused",
    "bytes_by_source",
    "commit",
    "retries",
)
_TRUE = ("1", "ON", "YES", "TRUE")


def run(
    job: Callable[[ProgressTracker], Awaitable[T]],
    output: Output,
    *,
    summary: bool = False,
    tracker: ProgressTracker | None = None,
) -> T:
    """The result of `job`. With `summary`, a success ends with a line of totals."""
    tracker = tracker or ProgressTracker()
    with capture_log(output.verbose) as records, _open_view(output, summary) as view:
        work = LoopTask(lambda: job(tracker))

        def watch() -> None:
            ended = False
            while not ended:
                ended = work.block(_REFRESH_INTERVAL)
                while records:
                    level, message = records.popleft()
                    if level >= logging.WARNING:
                        output.warn(message, view.warn)
                    else:
                        view.say(message)
                view(tracker.snapshot())

        return work.owned_blocking(watch)


def totals_of(tracker: ProgressTracker) -> Callable[[], dict[str, object]]:
    """A function that gives the fields of a download's `summary` event, from now on."""
    started = time.monotonic()

    def totals() -> dict[str, object]:
        progress = tracker.snapshot()
        seconds = round(time.monotonic() - started, 3)
        failed = list(map(dataclasses.asdict, tracker.failed))
        return {name: getattr(progress, name) for name in _TOTALS} | {
            "seconds": seconds,
            "failed": failed,
        }

    return totals


class _View(Protocol):
    def __call__(self, progress: Progress, /) -> None: ...
    def warn(self, message: str, /) -> None: ...
    def say(self, text: str, /) -> None: ...


@contextlib.contextmanager
def _open_view(output: Output, summary: bool) -> Iterator[_View]:
    if output.json:
        events = _JsonView(output)
        yield events
        events.flush()
    else:
        hidden = os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS", "").upper() in _TRUE
        with TerminalDisplay(
            hidden=output.quiet or hidden, closing_line=summary and not output.quiet
        ) as display:
            yield display


class _JsonView:
    """Progress and warnings for --json."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._unsent: Progress | None = None
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        self._unsent = progress
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._unsent is not None and not self._output.quiet:
            self._output.event("progress", **dataclasses.asdict(self._unsent))
        self._unsent, self._due = None, time.monotonic() + _JSON_INTERVAL

    def warn(self, message: str) -> None:
        self._output.warn(message)

    def say(self, text: str) -> None:
        self._output.event("info", message=text)


class _LogQueue(logging.Handler):
    """Keeps messages for the main thread, so that the I/O loop never waits for a terminal."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.messages: collections.deque[tuple[int, str]] = collections.deque(maxlen=10_000)

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append((record.levelno, record.getMessage()))


@contextlib.contextmanager
def capture_log(verbose: bool) -> Iterator[collections.deque[tuple[int, str]]]:
    logger = logging.getLogger("aioresilient")
    before, handler = logger.level, _LogQueue(logging.INFO if verbose else logging.WARNING)
    logger.setLevel(logging.INFO if verbose else before)
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)
