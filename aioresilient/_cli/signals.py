"""Ctrl-C and SIGTERM: unwind, so that journals are saved, but leave within a second regardless."""

import os
import signal
import threading
import time

_GRACE = 1.0
_STOPPING = (signal.SIGINT, signal.SIGTERM)


class Stopped(BaseException):
    """Raised in the main thread by the first signal."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


def install() -> None:
    heard, tell = os.pipe()
    os.set_blocking(tell, False)
    signal.set_wakeup_fd(tell, warn_on_full_buffer=False)
    threading.Thread(target=_enforce, args=(heard,), name="signals", daemon=True).start()
    for number in _STOPPING:
        signal.signal(number, _stop)


def _stop(number: int, _frame: object) -> None:
    # A launcher often forwards a signal that its whole process group got, so it arrives twice.
    for other in _STOPPING:
        signal.signal(other, lambda *_: None)
    raise Stopped(number)


def _enforce(heard: int) -> None:
    """The clean-up may hang, and a main thread that is in a system call may never run `_stop`."""
    while (number := os.read(heard, 1)[0]) not in _STOPPING:
        pass
    time.sleep(_GRACE)
    os._exit(Stopped(number).status)
