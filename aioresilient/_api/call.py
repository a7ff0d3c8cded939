"""One call on the engine, as its caller sees it: wait for it, and report its progress meanwhile.

Listeners run here, on the caller's side, and read snapshots. So none can stall the I/O loop.
"""

import asyncio
import contextlib
import logging
from typing import Generic, TypeVar

from aioresilient._api.options import Listener
from aioresilient._progress.display import open_display
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._retry import checks
from aioresilient._tasks.loop import LoopTask
from aioresilient.errors import TransferError

T = TypeVar("T")

INTERVAL = 0.1
FORESEEN = (TransferError, TimeoutError)
"""Their messages say it all, and thirty frames of the engine would bury them."""
_logger = logging.getLogger("aioresilient")


class Reporter:
    """Hands snapshots to a listener. `close` reports once more, whatever the outcome."""

    def __init__(self, listener: Listener, tracker: ProgressTracker) -> None:
        if listener is not None and not isinstance(listener, bool):
            checks.check_callback("progress", listener)
        self.wanted = listener is not None and listener is not False
        self._tracker = tracker
        self._listen = listener if callable(listener) else None
        self._display = contextlib.ExitStack()
        self._complained = False

    def open(self) -> None:
        if self.wanted and self._listen is None:
            self._listen = self._display.enter_context(open_display())

    def report(self) -> None:
        if self._listen is None:
            return
        try:
            self._listen(self._tracker.snapshot())
        except Exception:
            level = logging.DEBUG if self._complained else logging.WARNING
            _logger.log(level, "the progress callback raised; the transfer goes on", exc_info=True)
            self._complained = True

    def close(self) -> None:
        with self._display:
            self.report()


class Call(Generic[T]):
    """Work that has started. Whoever waits for it owns it: it ends when they are cancelled."""

    def __init__(self, work: LoopTask[T], tracker: ProgressTracker, reporter: Reporter) -> None:
        self.work = work
        self.tracker = tracker
        self.reporter = reporter

    async def wait(self) -> T:
        try:
            return await self.work.owned(self._watch)
        except FORESEEN as error:
            error.__traceback__ = None
            raise
        finally:
            self.reporter.close()

    def block(self) -> T:
        try:
            return self.work.owned_blocking(self._follow)
        except FORESEEN as error:
            error.__traceback__ = None
            raise
        finally:
            self.reporter.close()

    async def _watch(self) -> None:
        self.reporter.open()
        ended = self.work.watch()
        while not ended.done():
            self.reporter.report()
            await asyncio.wait([ended], timeout=INTERVAL if self.reporter.wanted else None)
        self._check_not_cut_off()

    def _follow(self) -> None:
        self.reporter.open()
        self.poll()
        self._check_not_cut_off()

    def poll(self) -> None:
        """Report from this thread until the work has ended."""
        self.reporter.report()
        while not self.work.block(INTERVAL if self.reporter.wanted else None):
            self.reporter.report()

    def _check_not_cut_off(self) -> None:
        """Nobody cancelled the caller, so a `CancelledError` would end its task in silence."""
        if self.work.cancelled:
            raise RuntimeError("the client was closed, or the program ended, during this call")
