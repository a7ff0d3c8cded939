"""Ctrl-C and SIGTERM: unwind, so that journals are saved, but leave within a second regardless."""

import os
import signal

GRACE = 1.0
_STOPPING = (signal.SIGINT, signal.SIGTERM)


class Stopped(BaseException):
    """Raised in the main thread by the first signal."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


def install() -> None:
    for number in _STOPPING:
        signal.signal(number, _stop)


def _stop(number: int, _frame: object) -> None:
    stop = Stopped(number)
    # A launcher often forwards a signal that its whole process group got, so it arrives twice.
    for other in _STOPPING:
        signal.signal(other, lambda *_: None)
    signal.signal(signal.SIGALRM, lambda *_: os._exit(stop.status))
    signal.setitimer(signal.ITIMER_REAL, GRACE)
    raise stop
