"""Ctrl-C and SIGTERM: unwind, so that journals are saved, but exit within a second regardless."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

_GRACE_SECONDS = 0.9
_REPORT_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ignored_by_parent: set[signal.Signals] = set()

report: Callable[[int], None] | None = None
"""Prints the command's last event, given the exit status. Any thread may call it."""


class Stopped(BaseException):
    """Raised in the main thread by the first signal."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


def install() -> None:
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    threading.Thread(
        target=_exit_after_grace, args=(read_end,), name="signals", daemon=True
    ).start()
    for number in _STOP_SIGNALS:
        if signal.signal(number, _stop) == signal.SIG_IGN:
            _ignored_by_parent.add(number)


@contextlib.contextmanager
def as_inherited() -> Iterator[None]:
    """For `exec`, which keeps a signal ignored. Python itself ignores SIGPIPE and SIGXFSZ."""
    wanted = dict.fromkeys((signal.SIGPIPE, signal.SIGXFSZ, *_STOP_SIGNALS), signal.SIG_DFL)
    wanted |= dict.fromkeys(_ignored_by_parent, signal.SIG_IGN)
    ours = {number: signal.signal(number, action) for number, action in wanted.items()}
    try:
        yield
    finally:
        for number, handler in ours.items():
            signal.signal(number, handler)


def _stop(number: int, _frame: object) -> None:
    # A launcher often forwards a signal that its whole process group got, so it arrives twice.
    for other in _STOP_SIGNALS:
        signal.signal(other, lambda *_: None)
    raise Stopped(number)


def _exit_after_grace(read_end: int) -> None:
    """The clean-up may hang, and a main thread that is in a system call may never run `_stop`."""
    while (number := os.read(read_end, 1)[0]) not in _STOP_SIGNALS:
        pass
    time.sleep(_GRACE_SECONDS)
    status = Stopped(number).status
    if report is not None:  # In a thread, since standard output may be a full pipe.
        reporting = threading.Thread(target=report, args=(status,), daemon=True)
        reporting.start()
        reporting.join(_REPORT_SECONDS)
    os._exit(status)
