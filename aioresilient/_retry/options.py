"""A policy's options, checked where they are written."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from aioresilient._retry import checks
from aioresilient._retry.backoff import Backoff
from aioresilient._retry.breaker import CircuitBreaker
from aioresilient._retry.budget import RetryBudget
from aioresilient._retry.classify import RetryAfter, is_transient
from aioresilient._retry.events import Listener
from aioresilient._retry.limit import RateLimit
from aioresilient._retry.report import RetryEvent

Verdict: TypeAlias = bool | RetryAfter | None
Rule: TypeAlias = (
    type[BaseException] | tuple[type[BaseException], ...] | Callable[[Exception], Verdict]
)

if TYPE_CHECKING:

    class _Seconds:
        """Tells type checkers that a field takes a `timedelta` too, and always holds seconds."""

        def __get__(self, policy: object, owner: object) -> float | None: ...
        def __set__(self, policy: object, duration: float | timedelta | None) -> None: ...

else:
    _Seconds = float | timedelta | None

_UNSET = cast(_Seconds, None)

DEFAULT_BACKOFF = Backoff()

_CLASSES = {"budget": RetryBudget, "breaker": CircuitBreaker, "limit": RateLimit}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)  # `Retry` adds those.
class PolicyFields:
    """The fields of `Retry`. A pickle holds them by position, so add new ones at the end."""

    on: Rule = is_transient
    on_result: Callable[[Any], Verdict] | None = None
    attempts: int | None = 5
    timeout: _Seconds = _UNSET
    attempt_timeout: _Seconds = _UNSET
    backoff: Backoff = DEFAULT_BACKOFF
    budget: RetryBudget | None = None
    breaker: CircuitBreaker | None = None
    hedge_after: _Seconds = _UNSET
    retry_exhausted: bool = True
    on_retry: Callable[[RetryEvent], object] | None = None
    limit: RateLimit | None = None
    name: str | None = None
    on_event: Listener | None = None
    before_retry: Callable[[RetryEvent], object] | None = None
    discard: Callable[[Any], object] | None = None

    def __post_init__(self) -> None:
        _check_rule(self.on)
        checks.check_instance("backoff", self.backoff, Backoff)
        if self.attempts is not None:
            checks.check_count("attempts", self.attempts)
        if not isinstance(self.name, str | None):
            raise TypeError(f"name must be text, not {self.name!r}.")
        for name, value in self._given("timeout", "attempt_timeout"):
            object.__setattr__(self, name, checks.as_time_limit(name, value))
        for name, value in self._given("hedge_after"):
            object.__setattr__(self, name, checks.as_seconds(name, value))
        for name, value in self._given(*_CLASSES):
            checks.check_instance(name, value, _CLASSES[name])
        for name, value in self._given("on_result", "on_retry", "on_event"):
            checks.check_callback(name, value)
        for name, value in self._given("before_retry", "discard"):
            checks.check_callable(name, value)

    def _given(self, *names: str) -> list[tuple[str, Any]]:
        return [(name, value) for name in names if (value := getattr(self, name)) is not None]

    def _restore(self, values: list[Any]) -> None:
        """Set the fields from a pickle, which may be from before the last ones were added."""
        for index, field in enumerate(fields(self)):
            value = values[index] if index < len(values) else field.default
            object.__setattr__(self, field.name, value)


def _check_rule(on: object) -> None:
    if callable(on) and not isinstance(on, type):
        checks.check_callback("on", on)
        return
    classes = on if isinstance(on, tuple) else (on,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in classes):
        raise TypeError(
            f"on must be an exception class, a tuple of them or a predicate, not {on!r}."
        )
