"""The combinator's clock and sleeps, and the switches that tests use on them."""

import asyncio
import time
from contextvars import ContextVar
from typing import Protocol

monotonic = time.monotonic

switches: list[object] = []
"""Waits are skipped while this is not empty. It is process-wide: the engine has its own thread."""


class AttemptCap(Protocol):
    attempts: int


attempt_caps: list[AttemptCap] = []
"""No call makes more attempts than the last of these allows. It is process-wide too."""

# Skipped time belongs to the task or thread that skipped it. On one shared total, a hundred tasks
# that each skip a second would use up a hundred seconds of each other's timeouts.
_skipped: ContextVar[float] = ContextVar("aioresilient.skipped", default=0.0)


def now() -> float:
    """Monotonic seconds, plus the waits that this task or thread has skipped."""
    return monotonic() + _skipped.get()


def sleep_blocking(seconds: float) -> None:
    time.sleep(_unless_skipped(seconds))


async def sleep(seconds: float) -> None:
    """Sleep. Even for no time it yields to the loop, which lets a pending cancel in."""
    await asyncio.sleep(_unless_skipped(seconds))


def _unless_skipped(seconds: float) -> float:
    if not switches:
        return seconds
    _skipped.set(_skipped.get() + seconds)
    return 0.0
