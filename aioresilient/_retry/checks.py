"""Refusing nonsense where it is written, not at the first failure in production."""

import functools
import inspect
import math
from numbers import Integral, Real


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value!r}.")


def check_number(name: str, value: object, least: float = 0, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not (math.isfinite(value) and least <= float(value) <= most):
        span = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a finite number {span}, not {value!r}.")


def check_time_limit(name: str, value: object) -> None:
    if value is None or value == math.inf:
        return
    check_number(name, value)
    if value == 0:
        raise ValueError(f"{name} must be more than 0 seconds, or None for no limit.")


def check_instance(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}(...), not {value!r}.")


def check_callback(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {value!r}.")
    if is_async(value):
        raise TypeError(f"{name} is never awaited, so write it with def, not async def.")


def is_async(function: object) -> bool:
    """Whether `function` is an `async def`, or an object whose `__call__` is."""
    while isinstance(function, functools.partial):
        function = function.func
    call = type(function).__call__
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call)


def name_of(function: object) -> str:
    function = getattr(function, "func", function)  # functools.partial
    return getattr(function, "__qualname__", None) or type(function).__qualname__
