"""The policy, and the `retry` decorator that makes one."""

import functools
from asyncio import current_task
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast, overload

from aioresilient._retry import checks
from aioresilient._retry.backoff import Backoff
from aioresilient._retry.block import Attempt, Attempts
from aioresilient._retry.breaker import CircuitBreaker
from aioresilient._retry.budget import RetryBudget
from aioresilient._retry.classify import is_transient
from aioresilient._retry.drivers import drive, drive_blocking, refuse_generator
from aioresilient._retry.report import RetryEvent
from aioresilient._retry.run import Run

P = ParamSpec("P")
T = TypeVar("T")

Rule = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Exception], bool]

_BACKOFF = Backoff()


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    """An immutable retry policy. `retry` makes one, and explains the options.

    Use it as a decorator, through `call` and `call_sync`, or around a block::

        async for attempt in policy:    # or plain `for`, in blocking code
            with attempt:
                ...

    `dataclasses.replace(policy, attempts=3)` gives a changed copy.
    """

    on: Rule = is_transient
    on_result: Callable[[Any], bool] | None = None
    attempts: int | None = 5
    timeout: float | None = None
    attempt_timeout: float | None = None
    backoff: Backoff = _BACKOFF
    budget: RetryBudget | None = None
    breaker: CircuitBreaker | None = None
    hedge_after: float | None = None
    retry_exhausted: bool = True
    on_retry: Callable[[RetryEvent], object] | None = None

    def __post_init__(self) -> None:
        _check_rule(self.on)
        checks.check_instance("backoff", self.backoff, Backoff)
        checks.check_time_limit("timeout", self.timeout)
        checks.check_time_limit("attempt_timeout", self.attempt_timeout)
        if self.attempts is not None:
            checks.check_count("attempts", self.attempts)
        if self.hedge_after is not None:
            checks.check_number("hedge_after", self.hedge_after)
        if self.budget is not None:
            checks.check_instance("budget", self.budget, RetryBudget)
        if self.breaker is not None:
            checks.check_instance("breaker", self.breaker, CircuitBreaker)
        if self.on_result is not None:
            checks.check_callback("on_result", self.on_result)
        if self.on_retry is not None:
            checks.check_callback("on_retry", self.on_retry)

    def __call__(self, function: Callable[P, T], /) -> Callable[P, T]:
        """Decorate a `def` or an `async def`."""
        _check_decorated(function)
        if checks.is_async(function):
            return cast(Callable[P, T], self._wrap_async(function))
        self._refuse_hedging()

        @functools.wraps(function)
        def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
            return drive_blocking(Run(self, function, None), function, args, kwargs)

        return retrying

    def _wrap_async(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        async def retrying(*args: Any, **kwargs: Any) -> Any:
            run = Run(self, function, current_task())
            return await drive(run, function, args, kwargs, self.hedge_after)

        return retrying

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
        self._refuse_hedging()
        return drive_blocking(Run(self, function, None), function, args, kwargs)

    def __iter__(self) -> Iterator[Attempt]:
        try:
            task = current_task()  # A plain `for` around an `await` must obey a cancel too.
        except RuntimeError:
            task = None
        return Attempts(self, task)

    def __aiter__(self) -> AsyncIterator[Attempt]:
        return Attempts(self, current_task())

    def _refuse_hedging(self) -> None:
        if self.hedge_after is not None:
            raise TypeError(
                "A blocking attempt cannot be cancelled when it loses a race; "
                "use hedge_after on an async def."
            )


def _check_rule(on: object) -> None:
    if callable(on) and not isinstance(on, type):
        checks.check_callback("on", on)
        return
    classes = on if isinstance(on, tuple) else (on,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in classes):
        raise TypeError(
            f"on must be an exception class, a tuple of them or a predicate, not {on!r}."
        )


def _check_called(function: object) -> None:
    if not callable(function):
        raise TypeError(
            f"Each attempt needs a new call, so pass the function and its arguments, as in "
            f"`policy.call(fetch, url)`, not a {type(function).__name__}."
        )


def _check_decorated(function: object) -> None:
    if isinstance(function, staticmethod | classmethod | property):
        raise TypeError(f"Put @retry below @{type(function).__name__}, next to the def.")
    is_error_class = isinstance(function, type) and issubclass(function, BaseException)
    if is_error_class or not callable(function):
        raise TypeError(
            f"retry decorates a function, not {function!r}; give options by name, as in "
            "`retry(on=OSError, attempts=3)`."
        )
    refuse_generator(function)


@overload
def retry(function: Callable[P, T], /) -> Callable[P, T]: ...


@overload
def retry(
    *,
    on: Rule = is_transient,
    on_result: Callable[[Any], bool] | None = None,
    attempts: int | None = 5,
    timeout: float | None = None,
    attempt_timeout: float | None = None,
    backoff: Backoff = _BACKOFF,
    budget: RetryBudget | None = None,
    breaker: CircuitBreaker | None = None,
    hedge_after: float | None = None,
    retry_exhausted: bool = True,
    on_retry: Callable[[RetryEvent], object] | None = None,
) -> Retry: ...


def retry(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a `Retry` policy, or as a bare `@retry`, decorate a function with the default one.

    When the retries end, the last error is raised as it is, with a note on which limit ended them.
    A cancellation is never retried.

    Args:
        on: Which errors to retry: a class, a tuple of classes or a predicate.
        on_result: Retry when this is true of the returned value. The last value is returned.
        attempts: The most calls to make, the first included. None for no limit.
        timeout: Seconds for all attempts and waits together. It interrupts an async attempt with
            `TimeoutError`. A blocking one runs to its end, but no other starts.
        attempt_timeout: Seconds after which an async attempt is interrupted and tried again. It
            cannot interrupt a blocking one.
        backoff: The waits between attempts, unless the server or a `RetryAfter` names one.
        budget: A limit on retries, shared with other calls.
        breaker: Refuses calls while the service keeps failing.
        hedge_after: Seconds after which a second async attempt races a slow first one.
        retry_exhausted: If false, an error that an inner policy has given up on is not retried.
        on_retry: Called with a `RetryEvent` before each wait. Its errors are logged, not raised.
    """
    policy = Retry(**options)
    return policy if function is None else policy(function)
