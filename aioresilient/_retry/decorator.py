"""Choosing how to retry a decorated function, by what calling it gives."""

import asyncio
import functools
from asyncio import current_task
from collections.abc import Callable
from typing import Any, TypeAlias

from aioresilient._retry import between
from aioresilient._retry.checks import is_async, name_of
from aioresilient._retry.drivers import drive, drive_blocking
from aioresilient._retry.functions import Returns, is_context_manager, returns, wrapped_returns
from aioresilient._retry.options import PolicyFields
from aioresilient._retry.run import Run
from aioresilient._retry.streams import retry_async_generator, retry_generator

Function: TypeAlias = Callable[..., Any]


def decorate(policy: PolicyFields, function: Function) -> Function:
    _check_decorated(function)
    kind, wrapped = returns(function), wrapped_returns(function)
    _check_options(policy, wrapped)
    if kind is wrapped:
        retrying = _WRAPPERS[kind](policy, function)
    else:
        retrying = _retry_wrapper(policy, function, wrapped)
    return functools.wraps(function)(retrying)


def check_blocking(policy: PolicyFields) -> None:
    """Refuse the options that only async code can honour."""
    if policy.hedge_after is not None:
        raise TypeError(
            "A blocking attempt cannot be cancelled when it loses a race; "
            "use hedge_after on an async def."
        )
    if policy.before_retry is not None and is_async(policy.before_retry):
        raise between.async_hook_error("before_retry")
    if policy.on_result is not None and policy.discard is not None and is_async(policy.discard):
        raise between.async_hook_error("discard")


def _check_options(policy: PolicyFields, kind: Returns) -> None:
    if kind is Returns.ASYNC_GENERATOR and policy.hedge_after is not None:
        raise TypeError(
            "A generator cannot move to its consumer from the task that raced it; "
            "use hedge_after on an async def that opens the stream, with discard= to close it."
        )
    if kind in (Returns.VALUE, Returns.GENERATOR):
        check_blocking(policy)


def _check_decorated(function: object) -> None:
    if isinstance(function, staticmethod | classmethod | property):
        raise TypeError(f"Put @retry below @{type(function).__name__}, next to the def.")
    is_error_class = isinstance(function, type) and issubclass(function, BaseException)
    if is_error_class or not callable(function):
        raise TypeError(
            f"retry decorates a function, not {function!r}; give options by name, as in "
            "`retry(on=OSError, attempts=3)`."
        )
    if is_context_manager(function):
        raise TypeError(
            f"{name_of(function)} is a generator that starts only when it is entered; "
            "put @retry below @contextmanager or @asynccontextmanager, next to the def."
        )


def _retry_blocking(policy: PolicyFields, function: Function) -> Function:
    def retrying(*args: Any, **kwargs: Any) -> Any:
        return drive_blocking(Run(policy, function, None), function, args, kwargs)

    return retrying


def _retry_async(policy: PolicyFields, function: Function) -> Function:
    async def retrying(*args: Any, **kwargs: Any) -> Any:
        run = Run(policy, function, current_task())
        return await drive(run, function, args, kwargs, policy.hedge_after)

    return retrying


_WRAPPERS: dict[Returns, Callable[[PolicyFields, Function], Function]] = {
    Returns.VALUE: _retry_blocking,
    Returns.AWAITABLE: _retry_async,
    Returns.GENERATOR: retry_generator,
    Returns.ASYNC_GENERATOR: retry_async_generator,
}


class _PassedOn(BaseException):
    """Ends a blocking attempt with no verdict, since its work has not started."""

    def __init__(self, pending: object) -> None:
        self.pending = pending


def _retry_wrapper(policy: PolicyFields, function: Function, kind: Returns) -> Function:
    """Retry a plain `def` that wraps an `async def` or a generator.

    Most such wrappers pass on what they get, but some run it to its end, as with `asyncio.run`.
    Some do one inside a loop and the other outside. Only a call can tell. So the first in each
    place starts as a blocking one, and changes over if need be.
    """
    as_wrapped = _WRAPPERS[kind](policy, function)
    passes_on = dict.fromkeys((True, False), _cannot_block(policy))  # By whether a loop runs.

    def attempt(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if Returns.of(result) is kind:
            raise _PassedOn(result)
        return result

    def retrying(*args: Any, **kwargs: Any) -> Any:
        in_loop = asyncio._get_running_loop() is not None
        # Queueing as a blocking call would stop the loop whose tasks have to free a slot.
        must_not_queue = in_loop and policy.limit is not None and kind is not Returns.GENERATOR
        if passes_on[in_loop] or must_not_queue:
            return as_wrapped(*args, **kwargs)
        try:
            return drive_blocking(Run(policy, function, None), attempt, args, kwargs)
        except _PassedOn as passed:
            passes_on[in_loop], first = True, [passed.pending]

        @functools.wraps(function)
        def resumed() -> Any:
            return first.pop() if first else function(*args, **kwargs)

        return _WRAPPERS[kind](policy, resumed)()

    return retrying


def _cannot_block(policy: PolicyFields) -> bool:
    hooks = (policy.before_retry, policy.discard)
    return policy.hedge_after is not None or any(map(is_async, hooks))
