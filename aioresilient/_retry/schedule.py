"""When a rate lets the next call start. It has no clock, lock or I/O.

- No period holds more starts than the rate allows, however the periods are laid.
- A call starts at once while the period has room.
- Once a call has had to wait, starts are paced, so a backlog does not reach the service in bursts.
  That lasts until a whole period has passed in which none had to.
"""

import math
import sys
from collections import deque

_LATENESS = 0.01
"""A start this late still counts as on time. Timers always are late, which would lower the rate."""
_CATCH_UP = 0.1
"""Paced starts make up for a stall of up to this many seconds, if the period has room."""


class Schedule:
    __slots__ = ("_interval", "_pace", "_paced_until", "_period", "_starts", "due")

    def __init__(self, rate: float | None, per: float) -> None:
        self.due = -math.inf
        """No call may start before this."""
        room = 1 if rate is None else min(max(1, int(rate)), sys.maxsize)
        self._interval = 0.0 if rate is None else per / rate
        self._period = room * self._interval  # Shorter or longer than `per`, for a rate of 2.5.
        self._starts: deque[float] = deque(maxlen=room)
        self._pace = self._paced_until = -math.inf

    def start(self, now: float) -> None:
        """Count a call that was due."""
        starts = self._starts
        starts.append(now)
        oldest_expires = starts[0] + self._period
        if oldest_expires <= now:
            starts.popleft()
        elif len(starts) == starts.maxlen:
            self.due = oldest_expires
        if now < self._paced_until:
            self._pace = max(self._pace, now - _CATCH_UP) + self._interval
            self.due = max(self.due, self._pace)

    def start_after_wait(self, now: float) -> None:
        """Count a call that had to wait until it was due."""
        if self.due >= self._paced_until:
            self._pace = self.due
        self._paced_until = now + self._period + self._interval
        self.start(max(self.due, now - _LATENESS))

    def hold_until(self, moment: float) -> None:
        self.due, self._pace = max(self.due, moment), max(self._pace, moment)
