"""The block form: `for attempt in policy: with attempt: ...`, and the same with `async for`."""

import asyncio
import inspect
import sys
from types import TracebackType
from typing import Self

from aioresilient._retry import between
from aioresilient._retry.options import PolicyFields
from aioresilient._retry.run import Run

_CAN_YIELD = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Attempt:
    """One try at a block. Enter it with `with`, in async code too."""

    def __init__(self, run: Run) -> None:
        self.number = run.made + 1
        """Which attempt this is, from 1."""
        self._run = run

    def __enter__(self) -> Self:
        if self._run.made >= self.number:
            raise RuntimeError("Write `with attempt:` only once in each turn of the loop.")
        caller = sys._getframe(1)
        self._run.generator = caller if caller.f_code.co_flags & _CAN_YIELD else None
        self._run.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self._run.generator = None
        return self._run.__exit__(kind, error, traceback)


class Attempts:
    """The attempts at one block.

    Not a generator: a `return` from the block would leave an async one for the loop to finalize.
    """

    def __init__(self, policy: PolicyFields, task: asyncio.Task[object] | None) -> None:
        self._run = Run(policy, None, task)
        self._handed_out = 0
        if policy.hedge_after is not None:
            raise TypeError("A block cannot run twice at once; use hedge_after on an async def.")

    def __del__(self) -> None:
        if self._run.made < self._handed_out:  # The loop was left before `with attempt:`.
            self._run.release()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Attempt:
        if self._handed_out:
            between.wait_to_retry_blocking(self._run, self._delay(or_raise=StopIteration))
        if (limit := self._run.policy.limit) is not None:
            between.queue_blocking(self._run, limit)
        return self._hand_out()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Attempt:
        if self._handed_out:
            await between.wait_to_retry(self._run, self._delay(or_raise=StopAsyncIteration))
        elif self._run.cancels:
            await asyncio.sleep(0)  # One of them may be still undelivered, and so ours to obey.
        if (limit := self._run.policy.limit) is not None:
            await between.queue(self._run, limit)
        return self._hand_out()

    def _delay(self, or_raise: type[Exception]) -> float:
        if self._run.made < self._handed_out:
            raise RuntimeError("Put the lines to retry under `with attempt:`, inside the loop.")
        if self._run.delay is None:
            raise or_raise
        return self._run.delay

    def _hand_out(self) -> Attempt:
        self._handed_out += 1
        return Attempt(self._run)
