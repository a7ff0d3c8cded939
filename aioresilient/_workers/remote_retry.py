"""The retry policy stays in the parent, with its callbacks, budget, breaker and rate limit.

The parent runs the combinator, and the worker makes the attempts that it calls for. Unless the
policy counts requests, the worker makes each first attempt unasked, so success costs no message.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import fields
from time import monotonic
from typing import Any, TypeVar

from aioresilient._retry import (
    CircuitBreaker,
    RateLimit,
    Retry,
    Retryable,
    RetryBudget,
    RetryEvent,
    call_while_progressing,
)
from aioresilient._workers.messages import (
    Action,
    Failure,
    Outcome,
    RetryableState,
    RetryAnswer,
    RetryClosed,
    RetryOpened,
    RetryStep,
)

T = TypeVar("T")


def stand_in_for(policy: Retry) -> Retry:
    """The worker's copy. It has the times that the engine reads, and shows which parts are set."""
    return Retry(
        timeout=policy.timeout,
        attempt_timeout=policy.attempt_timeout,
        budget=policy.budget and RetryBudget(),
        breaker=policy.breaker and CircuitBreaker(),
        limit=policy.limit and RateLimit(concurrency=1),
    )


class WorkerRetries:
    """In the worker, where it takes the place of `call_while_progressing`."""

    def __init__(
        self, stand_in: Retry, send: Callable[[object], None], current_call: Callable[[], int]
    ) -> None:
        self._stand_in = stand_in
        self._send = send
        self._current_call = current_call
        self._numbers = itertools.count()
        self._steps: dict[int, asyncio.Queue[RetryStep]] = {}

    def receive(self, step: RetryStep) -> None:
        if step.retry in self._steps:
            self._steps[step.retry].put_nowait(step)

    async def __call__(
        self, policy: Retry, attempt: Callable[[], Awaitable[T]], work: Retryable
    ) -> T | None:
        if not await work.ready():
            return None
        state, first = _state_of(work), None
        result: T | None = None
        error: Exception | None = None

        async def try_once() -> None:
            nonlocal result, error
            try:
                result, error = await attempt(), None
            except Exception as failure:
                error = failure

        def outcome() -> Outcome:
            handled = error is not None and work.handles(error)
            return Outcome(None if error is None else Failure.of(error), handled, _state_of(work))

        if not (policy.budget or policy.breaker or policy.limit):
            since = monotonic()
            await try_once()
            if error is None:
                return result
            if not work.handles(error):
                raise error
            # The parent's clock starts only now, so the time that has passed is taken off it.
            state, first = state._replace(queued=state.queued + monotonic() - since), outcome()
        retry = next(self._numbers)
        steps = self._steps[retry] = asyncio.Queue()
        call, changes = self._current_call(), self._changes(policy)
        self._send(RetryOpened(retry, call, work.name, changes, state, first))
        try:
            while True:
                match await steps.get():
                    case RetryStep(action="ready"):
                        self._send(RetryAnswer(retry, await work.ready()))
                    case RetryStep(action="attempt"):
                        await try_once()
                        self._send(RetryAnswer(retry, outcome()))
                    case RetryStep(action="retrying", value=(number, delay, elapsed)):
                        assert error is not None
                        work.retrying(RetryEvent(error, number, delay, elapsed, work.name))
                    case RetryStep(action="return"):
                        return result
                    case RetryStep(value=failure):
                        raise failure.restored() if failure else error or AssertionError()
        finally:
            del self._steps[retry]
            self._send(RetryClosed(retry))

    def _changes(self, policy: Retry) -> tuple[tuple[str, Any], ...]:
        values = ((field.name, getattr(policy, field.name)) for field in fields(policy))
        return tuple(pair for pair in values if pair[1] != getattr(self._stand_in, pair[0]))


def _state_of(work: Retryable) -> RetryableState:
    return RetryableState(work.own_progress, work.shared_progress, work.time_cap, work.queued)


class RemoteAttempts(Retryable):
    """In the parent: one retried call, whose attempts are made in the worker."""

    def __init__(self, opened: RetryOpened, send: Callable[[object], None]) -> None:
        self.name = opened.name
        self.answers: asyncio.Queue[Any] = asyncio.Queue()
        self._retry = opened.retry
        self._send = send
        self._adopt(opened.state)
        self._first = opened.first
        self._started = False
        self._handled = False
        self._error: BaseException | None = None

    async def run(self, policy: Retry) -> None:
        try:
            await call_while_progressing(policy, self._attempt, self)
        except Exception as error:
            self._step("raise", None if error is self._error else Failure.of(error))
        else:
            self._step("return")

    async def _attempt(self) -> None:
        outcome: Outcome = self._first or await self._ask("attempt")
        self._first, self._handled = None, outcome.handled
        self._adopt(outcome.state)
        if outcome.failure is not None:
            self._error = outcome.failure.restored()
            raise self._error

    def _adopt(self, state: RetryableState) -> None:
        self._state, self.own_progress, self.queued = state, state.own_progress, state.queued

    async def _ask(self, action: Action) -> Any:
        self._step(action)
        return await self.answers.get()

    def _step(self, action: Action, value: object = None) -> None:
        self._send(RetryStep(self._retry, action, value))

    @property
    def shared_progress(self) -> int:
        return self._state.shared_progress

    @property
    def time_cap(self) -> float | None:
        return self._state.time_cap

    def handles(self, error: Exception) -> bool:
        return self._handled

    async def ready(self) -> bool:
        """The worker was ready for the first attempt when it opened the call."""
        started, self._started = self._started, True
        return not started or bool(await self._ask("ready"))

    def retrying(self, event: RetryEvent) -> None:
        self._step("retrying", (event.attempt, event.delay, event.elapsed))
