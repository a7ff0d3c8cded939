"""The policy, and the `retry` decorator that makes one."""

import inspect
import sys
import warnings
from asyncio import current_task
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar, overload

from aioresilient._retry.backoff import Backoff
from aioresilient._retry.block import Attempt, Attempts
from aioresilient._retry.breaker import CircuitBreaker
from aioresilient._retry.budget import RetryBudget
from aioresilient._retry.classify import is_transient
from aioresilient._retry.decorator import check_blocking, decorate
from aioresilient._retry.drivers import drive, drive_blocking
from aioresilient._retry.events import PolicyEvent
from aioresilient._retry.limit import RateLimit
from aioresilient._retry.options import DEFAULT_BACKOFF, PolicyFields, Rule, Verdict
from aioresilient._retry.report import RetryEvent
from aioresilient._retry.run import Run

P = ParamSpec("P")
T = TypeVar("T")

_IS_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# Under this name mypy does not redeclare the fields, which would widen the durations' types.
_dataclass = dataclass(frozen=True, kw_only=True)


@_dataclass
class Retry(PolicyFields):
    """An immutable retry policy. `retry` makes one, and explains the options.

    Use it as a decorator, through `call` and `call_sync`, or around a block::

        async for attempt in policy:    # or plain `for`, in blocking code
            with attempt:
                ...

    `dataclasses.replace(policy, attempts=3)` gives a changed copy.
    """

    __slots__ = ()

    def __setstate__(self, values: list[Any]) -> None:
        self._restore(values)

    def __call__(self, function: Callable[P, T], /) -> Callable[P, T]:
        """Decorate a `def` or an `async def`. A generator is retried until its first item."""
        return decorate(self, function)

    async def call(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Await `function(*args, **kwargs)` under this policy."""
        _check_called(function)
        run = Run(self, function, current_task())
        return await drive(run, function, args, kwargs, self.hedge_after)

    def call_sync(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function(*args, **kwargs)` under this policy, blocking while it waits."""
        _check_called(function)
        check_blocking(self)
        return drive_blocking(Run(self, function, None), function, args, kwargs)

    def __iter__(self) -> Iterator[Attempt]:
        check_blocking(self)
        if sys._getframe(1).f_code.co_flags & _IS_ASYNC:
            warnings.warn(
                "A plain `for attempt in policy` blocks the event loop while it waits; "
                "write `async for` in a coroutine.",
                RuntimeWarning,
                stacklevel=2,
            )
        try:
            task = current_task()  # A plain `for` around an `await` must obey a cancel too.
        except RuntimeError:
            task = None
        return Attempts(self, task)

    def __aiter__(self) -> AsyncIterator[Attempt]:
        return Attempts(self, current_task())


def _check_called(function: object) -> None:
    if not callable(function):
        raise TypeError(
            f"Each attempt needs a new call, so pass the function and its arguments, as in "
            f"`policy.call(fetch, url)`, not a {type(function).__name__}."
        )


@overload
def retry(function: Callable[P, T], /) -> Callable[P, T]: ...


@overload
def retry(
    *,
    on: Rule = is_transient,
    on_result: Callable[[Any], Verdict] | None = None,
    attempts: int | None = 5,
    timeout: float | timedelta | None = None,
    attempt_timeout: float | timedelta | None = None,
    backoff: Backoff = DEFAULT_BACKOFF,
    budget: RetryBudget | None = None,
    breaker: CircuitBreaker | None = None,
    limit: RateLimit | None = None,
    hedge_after: float | timedelta | None = None,
    retry_exhausted: bool = True,
    before_retry: Callable[[RetryEvent], object] | None = None,
    discard: Callable[[Any], object] | None = None,
    name: str | None = None,
    on_retry: Callable[[RetryEvent], object] | None = None,
    on_event: Callable[[PolicyEvent], object] | None = None,
) -> Retry: ...


def retry(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a `Retry` policy, or as a bare `@retry`, decorate a function with the default one.

    When the retries end, the last error is raised as it is, with a note on which limit ended them.
    A cancellation is never retried. Durations are seconds or a `timedelta`.

    Args:
        on: Which errors to retry: a class, a tuple of classes or a predicate. A predicate
            may return a `RetryAfter` in place of True, to name the wait. So may `on_result`.
        on_result: Retry when this is true of the returned value. The last value is returned.
        attempts: The most calls to make, the first included. None for no limit.
        timeout: Seconds for all attempts and waits together. It interrupts an async attempt with
            `TimeoutError`. A blocking one runs to its end, but no other starts.
        attempt_timeout: Seconds after which an async attempt is interrupted and tried again. It
            cannot interrupt a blocking one.
        backoff: The waits between attempts, unless the server or a `RetryAfter` names one.
        budget: A limit on retries, shared with other calls.
        breaker: Refuses calls while the service keeps failing.
        limit: Every attempt passes it. Its queue counts against `timeout` alone.
        hedge_after: Seconds after which a second async attempt races a slow first one.
        retry_exhausted: If false, an error that an inner policy has given up on is not retried.
        before_retry: Called with a `RetryEvent` after each wait, and awaited if it is async. Its
            error ends the call.
        discard: Closes a value that is not returned, since `on_result` rejected it or it lost a
            hedge. It may be async. Its errors are logged, not raised.
        name: What events, logs and notes call the policy, in place of the function's name.
        on_retry: Called with a `RetryEvent` before each wait. Its errors are logged, not raised.
        on_event: Called with a `PolicyEvent` for each retry, hedge, wait in the limit's queue,
            giving up and change of the breaker. Its errors are logged, not raised.
    """
    policy = Retry(**options)
    return policy if function is None else policy(function)
