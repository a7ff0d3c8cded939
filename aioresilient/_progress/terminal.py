"""Progress on standard error: bars on a terminal, and occasional plain lines anywhere else."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable
from typing import Protocol, Self, TextIO

from aioresilient._model.paths import printable
from aioresilient._progress.snapshot import Progress
from aioresilient._progress.summary import (
    account,
    amount,
    count,
    duration,
    is_complete,
    size,
    summary,
)

_QUIET_START = 0.25
"""A call that ends sooner shows no progress, and is spared the import of rich."""
_FIRST_LINE = 2.0
_LINE_INTERVAL = 10.0
_REASON_INTERVAL = 1.0


class _Painter(Protocol):
    def show(self, progress: Progress, elapsed: float) -> None: ...
    def say(self, text: str) -> None: ...
    def close(self) -> None: ...


class TerminalDisplay:
    """Call it with each `Progress`, inside its `with` block. Use one thread at a time.

    A stream that fails, such as a closed pipe, never fails the transfer.
    """

    def __init__(
        self,
        stream: TextIO | None = None,
        *,
        hidden: bool = False,
        closing_line: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._stream = stream or sys.stderr
        self._hidden = hidden
        self._wants_closing_line = closing_line
        self._clock = clock
        self._started = clock()
        self._painter: _Painter = _Lines(self._stream)
        self._wants_bars = not hidden and _can_redraw(self._stream)
        self._last: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __call__(self, progress: Progress) -> None:
        self._last = progress
        elapsed = self._clock() - self._started
        if self._hidden or elapsed < _QUIET_START:
            return
        with contextlib.suppress(OSError):
            if self._wants_bars:
                from aioresilient._progress.bars import Bars

                self._wants_bars, self._painter = False, Bars(self._stream)
            self._painter.show(progress, elapsed)

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    def say(self, text: str) -> None:
        """Print a line that stays, above the bars."""
        with contextlib.suppress(OSError):
            self._painter.say(printable(text))

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._painter.close()
            # An error has its own sentence. An interrupt has none.
            failed = error_type is not None and issubclass(error_type, Exception)
            if self._wants_closing_line and not failed and (text := self._closing_line()):
                _Lines(self._stream).say(text)

    def _closing_line(self) -> str | None:
        last = self._last
        if last is None or last.files_total is None:
            return None
        if not is_complete(last):
            return f"Stopped at {amount(last.bytes_done, last.bytes_total)}."
        elapsed = self._clock() - self._started
        took = f"{elapsed:.1f} s" if elapsed < 10 else duration(elapsed)
        ready = f"{count(last.files_done, 'file')} ({size(last.bytes_done)}) ready in {took}"
        return f"{ready}: {details}." if (details := account(last)) else f"{ready}."


def _can_redraw(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


class _Lines:
    """For a log: a line now and then, and one whenever it waits for a new reason."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._due = _FIRST_LINE
        self._reason = ""
        self._reason_due = 0.0

    def show(self, progress: Progress, elapsed: float) -> None:
        reason = re.sub(r"[\d.]+", "", progress.waiting or "")  # A countdown is no new reason.
        news = reason not in ("", self._reason) and elapsed >= self._reason_due
        if news or elapsed >= self._due:
            self._due, self._reason_due = elapsed + _LINE_INTERVAL, elapsed + _REASON_INTERVAL
            self._reason = reason
            self.say(summary(progress))

    def say(self, text: str) -> None:
        if self._stream is not None:
            print(text, file=self._stream, flush=True)

    def close(self) -> None:
        pass
