"""A transfer that runs in the background."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from aioresilient._api.call import FORESEEN, Call
from aioresilient._model.events import Event, FilesPublished
from aioresilient._progress.snapshot import Progress
from aioresilient._progress.summary import at_rest, summary
from aioresilient._tasks.loop import block_until
from aioresilient._tasks.threads import wait_through_cancels

T_co = TypeVar("T_co", covariant=True)

_LAST_REPORT = 1.0
"""Seconds for which a result waits for the last progress callback."""
_logger = logging.getLogger("aioresilient")


class Job(Generic[T_co]):
    """A transfer that runs in the background. `start_prefetch` makes one.

    Await it, or block on `result`. Iterate it, with `for` or `async for`, to get each file as it
    lands. Waiting does not own it: a waiter that is cancelled or times out leaves it running.
    `with job` and `async with job` do, and cancel what is left of it at the end of the block.
    Any thread and any event loop may use it.
    """

    def __init__(self, call: Call[list[Path]], shape: Callable[[list[Path]], T_co]) -> None:
        self._call = call
        self._work = call.work
        self._shape = shape
        self._pid = os.getpid()
        self._outcome_seen = False
        self._changed = _signal()
        self._reported = _signal()
        call.tracker.listeners.append(self._on_event)
        running = [self]  # The future keeps its callbacks, which must not keep an ended job.
        self._work.ended.add_done_callback(lambda _: running.pop()._on_end())
        if call.reporter.wanted:
            self._start_reporting()
        else:
            self._reported.set_result(None)

    @property
    def progress(self) -> Progress:
        """Where it stands now."""
        snapshot = self._call.tracker.snapshot()
        return at_rest(snapshot) if self.done() else snapshot

    def done(self) -> bool:
        """Whether it has succeeded, failed or been cancelled, and has cleaned up."""
        return self._work.ended.done()

    def cancel(self) -> None:
        """Ask it to stop, without waiting. What has arrived is kept for the next call."""
        self._work.cancel()

    def result(self, timeout: float | timedelta | None = None) -> T_co:
        """Block for what `prefetch` would return or raise.

        After `timeout` seconds it raises `TimeoutError`, and the job goes on. If the job was
        cancelled, it raises `concurrent.futures.CancelledError`.
        """
        if isinstance(timeout, timedelta):
            timeout = timeout.total_seconds()
        if not self._settle_blocking(timeout):
            raise TimeoutError(f"the job is still running after {timeout:g} s")
        if self._work.cancelled:
            raise concurrent.futures.CancelledError("the job was cancelled")
        return self._outcome()

    def __await__(self) -> Generator[Any, None, T_co]:
        yield from self._settle().__await__()
        return self._outcome()

    def __iter__(self) -> Iterator[Path]:
        """Every file once, from the first, when it is whole. Then the job's error, if any."""
        for item in self._files():
            if isinstance(item, Path):
                yield item
            else:
                block_until(item)
        self.result()

    async def __aiter__(self) -> AsyncIterator[Path]:
        for item in self._files():
            if isinstance(item, Path):
                yield item
            else:
                await asyncio.wrap_future(item)
        await self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cancel()
        self._settle_blocking(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.cancel()
        await wait_through_cancels(self._work.watch())
        await self._settle()

    def __repr__(self) -> str:
        return f"<Job {self._state()}: {summary(self.progress)}>"

    def _repr_html_(self) -> str:
        from aioresilient._progress.notebook import as_html

        return as_html(self.progress, title=f"Job {self._state()}")

    def __del__(self) -> None:
        if not self._outcome_seen and self._pid == os.getpid() and (error := self._error()):
            _logger.warning("a job failed, and nobody asked for its result: %s", error)

    def _files(self) -> Iterator[Path | concurrent.futures.Future[None]]:
        """The files that have landed and, whenever there are no more yet, what to wait for."""
        landed, read = self._call.tracker.published, 0
        given: set[str] = set()  # A file lands again if its source is listed again, or named twice.
        while True:
            # Both are read before the list is, so that nothing lands unseen in between.
            changed, over = self._changed, self._work.block(0)
            for path in landed[read:]:
                read += 1
                if path not in given:
                    given.add(path)
                    yield Path(path)
            if over:
                return
            yield changed

    def _on_event(self, event: Event) -> None:
        if isinstance(event, FilesPublished):
            self._wake()

    def _on_end(self) -> None:
        self._call.tracker.listeners.remove(self._on_event)
        self._wake()

    def _wake(self) -> None:
        changed, self._changed = self._changed, _signal()
        changed.set_result(None)

    async def _settle(self) -> None:
        await self._work.watch()
        if not self._reported.done():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(self._reported), _LAST_REPORT)

    def _settle_blocking(self, timeout: float | None) -> bool:
        if not self._work.block(timeout):
            return False
        concurrent.futures.wait([self._reported], _LAST_REPORT)
        return True

    def _outcome(self) -> T_co:
        self._outcome_seen = True
        try:
            return self._shape(self._work.result())
        except FORESEEN as error:
            error.__traceback__ = None
            raise

    def _error(self) -> Exception | None:
        if self.done() and not self._work.cancelled:
            try:
                self._work.result()
            except Exception as error:
                return error
        return None

    def _state(self) -> str:
        if not self.done():
            return "running"
        if self._work.cancelled:
            return "cancelled"
        error = self._error()
        return "done" if error is None else f"failed ({type(error).__name__}: {error})"

    def _start_reporting(self) -> None:
        try:
            self._call.reporter.open()  # A notebook ties a display to the cell that is running.
            run = contextvars.copy_context().run
            atexit.register(self._leave)
            name = "aioresilient-progress"
            threading.Thread(target=run, args=[self._report], name=name, daemon=True).start()
        except BaseException:
            self.cancel()
            raise

    def _report(self) -> None:
        try:
            with contextlib.closing(self._call.reporter):
                self._call.poll()
        finally:
            self._reported.set_result(None)
            atexit.unregister(self._leave)

    def _leave(self) -> None:
        """A daemon thread that still prints while the interpreter shuts down can abort it."""
        if self._pid == os.getpid():
            self.cancel()
            concurrent.futures.wait([self._reported], _LAST_REPORT)


def _signal() -> concurrent.futures.Future[None]:
    """A future that threads and loops can wait for, and that a cancelled waiter cannot cancel."""
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    return future
