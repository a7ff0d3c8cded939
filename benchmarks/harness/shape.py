"""The shape of a simulated network, and the pacing that gives it."""

import threading
import time
from dataclasses import dataclass

TICK = 0.02  # Coarse, so that pacing a hundred connections takes little of a core.


@dataclass(frozen=True)
class Shape:
    """Rates are in bytes a second, where None is no limit. Delays are in seconds."""

    connection_rate: float | None = None
    link_rate: float | None = None  # Of all connections together.
    request_delay: float = 0
    connect_delay: float = 0  # From the accept, so a client that connects early does not wait.
    slow_every: int | None = None  # 8 slows the CDN's 8th, 16th... connection of each run.
    slow_rate: float | None = None


class Pacer:
    """Holds bytes back until a wire of this rate would have carried them."""

    def __init__(self, rate):
        self.rate = rate
        self._due = 0.0
        self._lock = threading.Lock()

    def wait(self, size, *, idle=False):
        with self._lock:
            now = time.monotonic()
            # A late wake-up is made up for, by a tick at most. Idle time earns no burst.
            self._due = max(self._due, now if idle else now - TICK) + size / self.rate
            delay = self._due - now
        if delay > 0:
            time.sleep(delay)
