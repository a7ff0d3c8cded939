"""The time limit of one attempt: it interrupts the attempt, and binds the policies inside it."""

import asyncio
import dis
import math
from contextvars import ContextVar
from types import FrameType
from typing import Any

from aioresilient._retry import clock

current: ContextVar["Deadline | None"] = ContextVar("aioresilient.deadline", default=None)


class Deadline:
    """In force from when it is made until `lift`."""

    __slots__ = ("_lifted", "_outer", "_task", "_timer", "_token", "at", "struck")

    def __init__(
        self, own: float, task: asyncio.Task[Any] | None, generator: FrameType | None = None
    ) -> None:
        self.at = own
        self.struck = False
        self._lifted = False
        self._outer = current.get()
        self._task = task
        self._token = current.set(self)
        self._timer = None
        if task is not None:
            self._timer = task.get_loop().call_later(
                own - clock.now(), self._strike, task, generator
            )

    def binds_until(self, blocking_since: float) -> float:
        """When the policies inside must end. What outlives the attempt is set free.

        But not a blocking call that was under way when this struck, since no cancel reached it.
        """
        if self._lifted and not (self.struck and blocking_since < self.at):
            return math.inf
        if self._outer is None:
            return self.at
        return min(self.at, self._outer.binds_until(blocking_since))

    def _strike(self, task: asyncio.Task[Any], generator: FrameType | None) -> None:
        if generator is None or _is_awaiting(generator):
            self.struck = task.cancel()
        else:
            self._lifted = True  # The block has yielded, so the task is running its consumer.

    def lift(self) -> None:
        """End it, and take back its cancel, so that those that remain are someone else's."""
        self._lifted = True
        if self._timer is not None:
            self._timer.cancel()
        if self.struck and self._task is not None:
            self._task.uncancel()
        try:
            current.reset(self._token)
        except ValueError:  # The garbage collector is closing the attempt, from another context.
            return


def _is_awaiting(generator: FrameType) -> bool:
    """Whether a generator is suspended at an `await`, not at a `yield`.

    The frame does not say, but the low bits of the RESUME instruction that it continues with do.
    """
    ahead = (op for op in dis.get_instructions(generator.f_code) if op.offset >= generator.f_lasti)
    return next(((op.arg or 0) & 3 == 3 for op in ahead if op.opname == "RESUME"), False)
