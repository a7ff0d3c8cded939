"""The two loops, blocking and async. They make attempts and sleep; a `Run` decides."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from aioresilient._retry import clock
from aioresilient._retry.checks import name_of
from aioresilient._retry.hedge import race
from aioresilient._retry.run import Run

T = TypeVar("T")

_LAZY = (GeneratorType, AsyncGeneratorType, Coroutine)


def drive_blocking(
    run: Run, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> T:
    while True:
        with run:
            result = run.result = function(*args, **kwargs)
            if isinstance(result, _LAZY):
                _refuse_unfinished(run, function, result)
        if run.delay is None:
            return result
        clock.sleep_blocking(run.delay)


async def drive(
    run: Run,
    function: Callable[..., Awaitable[T]],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    hedge_after: float | None = None,
) -> T:
    if run.cancels:
        await asyncio.sleep(0)  # One of them may be still undelivered, and so ours to obey.
    while True:
        with run:
            if hedge_after is None:
                pending = function(*args, **kwargs)
                if type(pending) is not CoroutineType:
                    pending = _awaitable(run, function, pending)
            else:
                pending = race(
                    run, lambda: _awaitable(run, function, function(*args, **kwargs)), hedge_after
                )
            result = run.result = await pending
        if run.delay is None:
            return result
        await clock.sleep(run.delay)


def refuse_generator(function: object) -> None:
    # Other wrappers of a generator may consume it, but @contextmanager's never starts it.
    if getattr(function, "__globals__", None) is vars(contextlib):
        function = getattr(function, "__wrapped__", function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name_of(function)} is a generator, whose errors come after the call has returned; "
            "retry a function that consumes it, or write "
            "`for attempt in policy: with attempt: ...` inside it."
        )


def _refuse_unfinished(run: Run, function: object, result: object) -> None:
    """A coroutine or generator has not run yet, so there would never be an error to retry."""
    run.misused = True
    refuse_generator(function)
    if isinstance(result, Coroutine):
        result.close()
        raise TypeError(
            f"{name_of(function)} returned a coroutine, which a blocking call cannot retry; "
            "write `await policy.call(function)`, or decorate an async def."
        )
    run.misused = False  # It did its work, and returned a generator over the outcome.


def _awaitable(run: Run, function: object, pending: Awaitable[T]) -> Awaitable[T]:
    if inspect.isawaitable(pending):
        return pending
    run.misused = True
    refuse_generator(function)
    raise TypeError(
        f"{name_of(function)} returned {type(pending).__name__}, which cannot be awaited; "
        "write `policy.call_sync(function)` for a blocking function."
    )
