"""Refusing nonsense where it is written, not at the first failure in production."""

import math
from datetime import timedelta
from numbers import Integral, Real

from aioresilient._retry.functions import Returns, returns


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


def check_positive(name: str, value: object, most: float = math.inf) -> None:
    check_number(name, value, most=most)
    if value == 0:
        raise ValueError(f"{name} must be more than 0.")


def as_seconds(name: str, duration: float | timedelta) -> float:
    seconds = _seconds(duration)
    check_number(name, seconds)
    return seconds


def as_period(name: str, duration: float | timedelta) -> float:
    seconds = _seconds(duration)
    check_positive(name, seconds)
    return seconds


def as_time_limit(name: str, duration: float | timedelta | None) -> float | None:
    seconds = None if duration is None else _seconds(duration)
    check_time_limit(name, seconds)
    return seconds


def _seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def check_time_limit(name: str, value: object) -> None:
    if value is None or value == math.inf:
        return
    check_number(name, value)
    if value == 0:
        raise ValueError(f"{name} must be more than 0 seconds, or None for no limit.")


def check_instance(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}(...), not {value!r}.")


def check_callable(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {value!r}.")


def check_callback(name: str, value: object) -> None:
    check_callable(name, value)
    if is_async(value):
        raise TypeError(f"{name} is never awaited, so write it with def, not async def.")


def is_async(function: object) -> bool:
    """Whether `function` is an `async def`, or an object whose `__call__` is."""
    return returns(function) is Returns.AWAITABLE


def name_of(function: object) -> str:
    function = getattr(function, "func", function)  # functools.partial
    name = getattr(function, "__qualname__", None)  # An RPC proxy answers with another proxy.
    return name if isinstance(name, str) else type(function).__qualname__
