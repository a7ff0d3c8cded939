"""The time limit of one attempt: it interrupts the attempt, and binds the policies inside it."""

import asyncio
import dis
import math
from contextvars import ContextVar
from types import FrameType
from typing import Any

from aioresilient._retry import clock

current: ContextVar["Deadline | None"] = ContextVar("aioresilient.deadline", default=None)

_RESUME_KIND, _AFTER_AWAIT = 0b11, 3


class Deadline:
    """In force from when it is made until `lift`.

    A block in a `generator` shares its task and context with the consumer, so the deadline neither
    interrupts nor binds anything while that generator is suspended at a `yield`.
    """

    __slots__ = ("_generator", "_lifted", "_outer", "_task", "_timer", "_token", "at", "struck")

    def __init__(
        self, own: float, task: asyncio.Task[Any] | None, generator: FrameType | None = None
    ) -> None:
        self.at = own
        self.struck = False
        self._generator = generator
        self._lifted = False
        self._outer = current.get()
        self._task = task
        self._token = current.set(self)
        self._timer = None
        if task is not None:
            self._timer = task.get_loop().call_later(own - clock.now(), self._strike, task)

    def binds_until(self, blocking_since: float) -> float:
        """When the policies inside must end. What outlives the attempt is set free.

        But not a blocking call that was under way when this struck, since no cancel reached it.
        """
        if self._lifted and not (self.struck and blocking_since < self.at):
            return math.inf
        outer = math.inf if self._outer is None else self._outer.binds_until(blocking_since)
        return outer if _is_at_yield(self._generator) else min(self.at, outer)

    def _strike(self, task: asyncio.Task[Any]) -> None:
        if not _is_at_yield(self._generator):
            self.struck = task.cancel()

    def lift(self) -> None:
        """End it, and take back its cancel, so that those that remain are someone else's."""
        self._lifted, self._generator = True, None
        if self._timer is not None:
            self._timer.cancel()
        if self.struck and self._task is not None:
            self._task.uncancel()
        try:
            current.reset(self._token)
        except ValueError:  # The garbage collector is closing the attempt, from another context.
            return


def _is_at_yield(generator: FrameType | None) -> bool:
    """Whether a generator is suspended at a `yield`: neither running nor at an `await`.

    The generator object would tell, but a block can reach only its frame. There, the RESUME
    instruction that comes next says what it follows, as the documentation of `dis` specifies.
    """
    if generator is None or generator.f_back is not None:
        return False
    ahead = (op for op in dis.get_instructions(generator.f_code) if op.offset >= generator.f_lasti)
    resume = next((op for op in ahead if op.opname == "RESUME"), None)
    return resume is not None and (resume.arg or 0) & _RESUME_KIND != _AFTER_AWAIT
