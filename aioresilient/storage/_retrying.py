"""The retry combinator for storage: limited by time only, and logging the path."""

import asyncio
import errno
import functools
import inspect
import math
import os
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, overload

from aioresilient._retry import checks
from aioresilient._retry.backoff import Backoff
from aioresilient._retry.chain import chain
from aioresilient._retry.clock import now
from aioresilient._retry.decision import Limit, Standing
from aioresilient._retry.drivers import drive, drive_blocking
from aioresilient._retry.errnos import FATAL_ERRNOS, TRANSIENT_ERRNOS, errnos_of
from aioresilient._retry.policy import Retry
from aioresilient._retry.report import RetryEvent
from aioresilient._retry.run import Run
from aioresilient._tasks.threads import ThreadPool
from aioresilient.storage import _settings
from aioresilient.storage._settings import logger

T = TypeVar("T")
StrPath = str | os.PathLike[str]
OnRetry = Callable[[Exception, int], object]

threads = ThreadPool("storage", limit=32)

_SHORTEST_SLEEP = 0.01  # With no limit on attempts, a sleep of 0 would flood a failing server.
_LOG_EVERY = 5


def run_with_storage_retry(
    fn: Callable[..., T],
    /,
    *args: Any,
    path: StrPath | None = None,
    description: str = "storage I/O",
    retry_not_found: bool = False,
    total_seconds: float | None = None,
    initial_sleep_seconds: float | None = None,
    max_sleep_seconds: float | None = None,
    not_found_seconds: float | None = None,
    on_retry: OnRetry | None = None,
    **kwargs: Any,
) -> T:
    """Call `fn(*args, **kwargs)`, and again while it fails with a transient storage error.

    `fn` should open its file itself: a stale handle stays stale. A time that is None comes from
    the environment. When the time is up, the last error is raised as it is.

    Args:
        path: Names the file in log lines. It is not passed to `fn`.
        description: Names the work in log lines.
        retry_not_found: Also retry a missing file, for `not_found_seconds`.
        total_seconds: No attempt starts later than this. A running one is not interrupted.
        initial_sleep_seconds: The first wait. Waits double, and are jittered.
        max_sleep_seconds: The longest wait.
        not_found_seconds: How long a file may stay missing, within `total_seconds`.
        on_retry: Called with the error and the attempt's number, from 1, before each wait. Its
            own errors are logged, not raised.
    """
    if not _settings.storage_retry_enabled():
        return fn(*args, **kwargs)
    policy = _policy(initial_sleep_seconds, max_sleep_seconds, on_retry)
    limits = _limits(total_seconds, not_found_seconds, retry_not_found)
    return drive_blocking(
        _StorageRun(policy, fn, None, limits, description, path), fn, args, kwargs
    )


@overload
async def run_with_storage_retry_async(
    fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
) -> T: ...


@overload
async def run_with_storage_retry_async(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...


async def run_with_storage_retry_async(
    fn: Callable[..., Any],
    /,
    *args: Any,
    path: StrPath | None = None,
    description: str = "storage I/O",
    retry_not_found: bool = False,
    total_seconds: float | None = None,
    initial_sleep_seconds: float | None = None,
    max_sleep_seconds: float | None = None,
    not_found_seconds: float | None = None,
    on_retry: OnRetry | None = None,
    **kwargs: Any,
) -> Any:
    """`run_with_storage_retry` for async code. It awaits an async `fn`; any other gets a thread."""
    call = functools.partial(fn, *args, **kwargs)
    attempt = call if checks.is_async(fn) else functools.partial(_in_thread, call)
    if not _settings.storage_retry_enabled():
        return await attempt()
    policy = _policy(initial_sleep_seconds, max_sleep_seconds, on_retry)
    limits = _limits(total_seconds, not_found_seconds, retry_not_found)
    run = _StorageRun(policy, fn, asyncio.current_task(), limits, description, path)
    return await drive(run, attempt, (), {})


async def _in_thread(call: Callable[[], Any]) -> Any:
    result = await threads.run(call)
    return await result if inspect.isawaitable(result) else result  # A lambda around an async def.


def _policy(initial: float | None, maximum: float | None, on_retry: OnRetry | None) -> Retry:
    initial = _or_default("initial_sleep_seconds", initial, _settings.default_initial_sleep_seconds)
    maximum = _or_default("max_sleep_seconds", maximum, _settings.default_max_sleep_seconds)
    maximum = max(maximum, _SHORTEST_SLEEP)
    backoff = Backoff(initial=min(max(initial, _SHORTEST_SLEEP), maximum), maximum=maximum)
    if on_retry is None:
        return Retry(attempts=None, backoff=backoff)
    checks.check_callback("on_retry", on_retry)
    return Retry(
        attempts=None, backoff=backoff, on_retry=lambda event: on_retry(event.error, event.attempt)
    )


class _TimeLimits(NamedTuple):
    total: float
    not_found: float | None
    """None if a missing file is not retried."""


def _limits(total: float | None, not_found: float | None, retry_not_found: bool) -> _TimeLimits:
    if total != math.inf:
        total = _or_default("total_seconds", total, _settings.default_total_seconds)
    if not retry_not_found:
        return _TimeLimits(total, None)
    if not_found != math.inf:
        not_found = _or_default("not_found_seconds", not_found, _settings.default_not_found_seconds)
    return _TimeLimits(total, not_found)


def _or_default(name: str, seconds: float | None, default: Callable[[], float]) -> float:
    if seconds is None:
        return default()
    checks.check_number(name, seconds)
    return seconds


class _StorageRun(Run):
    """One call. Its limit depends on the error, and interrupts nothing, unlike a `timeout`."""

    _missing_since: float | None = None
    _ends_at = math.inf

    def __init__(
        self,
        policy: Retry,
        function: object,
        task: asyncio.Task[Any] | None,
        limits: _TimeLimits,
        description: str,
        path: StrPath | None,
    ) -> None:
        super().__init__(policy, function, task)
        self._limits = limits
        self._description = description
        self._path = path

    def failure_in(self, error: BaseException | None, result: object) -> Exception | None:
        if not isinstance(error, Exception):
            return None
        numbers = self._errnos_in_chain(error)
        if numbers & FATAL_ERRNOS:
            logger.error(
                "%s failed, and an operator must act: the file system is full, over quota or "
                "read-only: %r",
                *(self._subject(error), error),
            )
            return None
        self._ends_at = self._started + self._limits.total
        if numbers & TRANSIENT_ERRNOS:
            return error
        if errno.ENOENT not in numbers or self._limits.not_found is None:
            return None
        if self._missing_since is None:
            self._missing_since = now()
        self._ends_at = min(self._ends_at, self._missing_since + self._limits.not_found)
        return error

    def _errnos_in_chain(self, error: Exception) -> set[int]:
        # In a caller's `except` block, every error has the caller's as its context. That one says
        # nothing of this call, and would have a plain bug retried for half an hour.
        stop = None if error is self._being_handled else self._being_handled
        links = list(chain(error, stop))
        missing = {errno.ENOENT for link in links if isinstance(link, FileNotFoundError)}
        return missing.union(*map(errnos_of, links))

    def _standing(self, failure: Exception) -> Standing:
        outer, left = super()._standing(failure).time_left, self._ends_at - now()
        if outer < left:
            return Standing(self.made, outer, Limit.OUTER_TIME)
        return Standing(self.made, left, Limit.NO_PROGRESS)

    def _plan_retry(self, failure: Exception) -> None:
        super()._plan_retry(failure)
        if self.delay is None:
            logger.error(
                "Giving up on %s after %.1f s and %d retries: %r",
                *(self._subject(failure), now() - self._started, self.made - 1, failure),
            )

    def _announce(self, event: RetryEvent) -> None:
        if event.attempt == 1 or event.attempt % _LOG_EVERY == 0:
            logger.warning(
                "%s failed; retry %d follows in %.1f s, with %.0f s left: %r",
                self._subject(event.error),
                *(event.attempt, event.delay, self._ends_at - now(), event.error),
            )
        super()._announce(event)

    def _subject(self, error: Exception) -> str:
        path = getattr(error, "filename", None) if self._path is None else self._path
        return self._description if path is None else f"{self._description} of {str(path)!r}"
