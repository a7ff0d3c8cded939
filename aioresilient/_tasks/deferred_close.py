"""Closing what threads may still be using, so that no late call reaches a reused descriptor."""

import threading
from collections.abc import Callable


class DeferredClose:
    """Each use is a `with` block. Whoever is last closes: `close`, or a use that was running."""

    def __init__(self, closed_error: Callable[[], Exception]) -> None:
        """`closed_error` makes what a use raises if it comes too late."""
        self._closed_error = closed_error
        self._lock = threading.Lock()
        self._users = 0
        self._close: Callable[[], None] | None = None

    def __enter__(self) -> None:
        with self._lock:
            if self._close is not None:
                raise self._closed_error()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            close = None if self._users else self._close
        if close is not None:
            close()

    def close(self, close: Callable[[], None]) -> None:
        """Only the first call counts."""
        with self._lock:
            if self._close is not None:
                return
            self._close, idle = close, not self._users
        if idle:
            close()
