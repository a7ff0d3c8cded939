"""What calling a function gives, seen through partials, callable objects and wrappers."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from types import AsyncGeneratorType, FunctionType, GeneratorType

_MOST_WRAPPERS = 100  # `__wrapped__` can lead in a circle.


class Returns(Enum):
    VALUE = "value"
    AWAITABLE = "awaitable"
    GENERATOR = "generator"
    ASYNC_GENERATOR = "async generator"

    @classmethod
    def of(cls, result: object) -> "Returns":
        if inspect.isawaitable(result):
            return cls.AWAITABLE
        if isinstance(result, GeneratorType):
            return cls.GENERATOR
        return cls.ASYNC_GENERATOR if isinstance(result, AsyncGeneratorType) else cls.VALUE


def returns(function: object) -> Returns:
    """What `function` is certain to return, by how it is defined. A plain `def` gives VALUE."""
    for callee in _callees(function):
        if inspect.iscoroutinefunction(callee):
            return Returns.AWAITABLE
        if inspect.isgeneratorfunction(callee):
            return Returns.GENERATOR
        if inspect.isasyncgenfunction(callee):
            return Returns.ASYNC_GENERATOR
    return Returns.VALUE


def wrapped_returns(function: object) -> Returns:
    """The same for the function inside `functools.wraps` wrappers, which may not pass that on."""
    kinds = map(returns, islice(_unwrap(function), _MOST_WRAPPERS))
    return next((kind for kind in kinds if kind is not Returns.VALUE), Returns.VALUE)


def is_context_manager(function: object) -> bool:
    """Whether `function` was made by `@contextmanager` or `@asynccontextmanager`."""
    yields = wrapped_returns(function) in (Returns.GENERATOR, Returns.ASYNC_GENERATOR)
    return yields and getattr(_callees(function)[0], "__globals__", None) is vars(contextlib)


def _callees(function: object) -> tuple[object, ...]:
    while isinstance(function, functools.partial):
        function = function.func
    call = type(function).__call__
    return (function, call) if isinstance(call, FunctionType) else (function,)


def _unwrap(function: object) -> Iterator[object]:
    while function is not None:
        yield function
        inner = (getattr(callee, "__wrapped__", None) for callee in _callees(function))
        function = next(filter(callable, inner), None)
