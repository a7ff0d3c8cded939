"""What all of a process's transfers report, for `integrations.opentelemetry`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aioresilient._progress.log import logger
from aioresilient._progress.tracker import ProgressTracker


class AllTransfers:
    def __init__(self) -> None:
        self.received = 0
        """Bytes, each counted once however many callers share it. Only the I/O loop adds to it."""
        self.on_end: list[Callable[[ProgressTracker, BaseException | None], None]] = []
        """Called on the I/O loop, in the caller's context, as each download returns or raises."""

    @contextmanager
    def report(self, tracker: ProgressTracker) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._end(tracker, error)
            raise
        self._end(tracker, None)

    def _end(self, tracker: ProgressTracker, error: BaseException | None) -> None:
        for listener in [*self.on_end]:
            try:
                listener(tracker, error)
            except Exception:
                logger.exception("Recording a transfer failed; its outcome stands")


all_transfers = AllTransfers()
