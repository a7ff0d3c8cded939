"""The two loops, blocking and async. They make attempts and wait; a `Run` decides."""

import asyncio
import concurrent.futures
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from aioresilient._retry import between
from aioresilient._retry.checks import name_of
from aioresilient._retry.functions import Returns, returns
from aioresilient._retry.hedge import race
from aioresilient._retry.run import Run

T = TypeVar("T")

_UNFINISHED = (GeneratorType, AsyncGeneratorType, concurrent.futures.Future, Awaitable)

# Asking an ABC is slow, and every successful blocking call asks.
_is_unfinished: Callable[[type], bool] = functools.lru_cache(maxsize=256)(
    lambda kind: issubclass(kind, _UNFINISHED)
)


def drive_blocking(
    run: Run, function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> T:
    limit = run.policy.limit
    try:
        while True:
            if limit is not None:
                between.queue_blocking(run, limit)
            with run:
                result = function(*args, **kwargs)
                if _is_unfinished(type(result)):
                    _refuse_unfinished(run, function, result)
                run.result = result
            if run.delay is None:
                return result
            between.wait_to_retry_blocking(run, run.delay)
    except BaseException:
        between.discard_result_blocking(run)  # There is one if `on_result` itself has failed.
        raise


async def drive(
    run: Run,
    function: Callable[..., Awaitable[T]],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    hedge_after: float | None = None,
) -> T:
    if run.cancels:
        await asyncio.sleep(0)  # One of them may be still undelivered, and so ours to obey.
    limit = run.policy.limit
    try:
        while True:
            if limit is not None:
                await between.queue(run, limit)
            with run:
                if hedge_after is None:
                    pending = function(*args, **kwargs)
                    if type(pending) is not CoroutineType:
                        pending = _awaitable(run, function, pending)
                else:
                    pending = race(run, _attempt(run, function, args, kwargs), hedge_after)
                result = run.result = await pending
            if run.delay is None:
                return result
            await between.wait_to_retry(run, run.delay)
    except Exception:
        await between.discard_result(run)  # There is one if `on_result` itself has failed.
        raise


def _attempt(
    run: Run, function: Callable[..., Awaitable[T]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Awaitable[T]]:
    return lambda: _awaitable(run, function, function(*args, **kwargs))


def _refuse_generator(function: object) -> None:
    if returns(function) in (Returns.GENERATOR, Returns.ASYNC_GENERATOR):
        raise TypeError(
            f"{name_of(function)} is a generator, whose errors come after the call has returned; "
            "decorate it, as in `policy(function)(...)`, to retry it until its first item."
        )


def _refuse_unfinished(run: Run, function: object, result: object) -> None:
    """The work has not ended yet, so there would never be an error to retry."""
    run.misused = True
    _refuse_generator(function)
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        run.misused = False  # It did its work, and returned a generator over the outcome.
        return
    kind, advice = "an awaitable", "write `await policy.call(function)`, or decorate an async def"
    if isinstance(result, Coroutine):
        kind = "a coroutine"
        result.close()
    elif isinstance(result, asyncio.Future | concurrent.futures.Future):
        kind = "a future"
        result.cancel()
        if isinstance(result, concurrent.futures.Future):
            advice = "retry the function that you submit, or return the future's `result()`"
    raise TypeError(
        f"{name_of(function)} returned {kind}, which a blocking call cannot retry; {advice}."
    )


def _awaitable(run: Run, function: object, pending: Awaitable[T]) -> Awaitable[T]:
    if inspect.isawaitable(pending):
        return pending
    if isinstance(pending, concurrent.futures.Future):
        return asyncio.wrap_future(pending)
    run.misused = True
    _refuse_generator(function)
    raise TypeError(
        f"{name_of(function)} returned {type(pending).__name__}, which cannot be awaited; "
        "write `policy.call_sync(function)` for a blocking function."
    )
