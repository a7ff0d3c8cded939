"""`from_pretrained` for many ranks at once: one loads at a time, and failures are retried."""

import asyncio
import contextlib
import functools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from aioresilient._imports import imported
from aioresilient._retry import checks
from aioresilient._retry.backoff import Backoff
from aioresilient._retry.chain import chain
from aioresilient._retry.policy import Retry
from aioresilient._retry.report import RetryEvent
from aioresilient._tasks.threads import ThreadPool
from aioresilient.integrations._model_lock import ModelLock

__all__ = [
    "safe_from_pretrained",
    "safe_from_pretrained_async",
    "safe_load_config_with_retry",
    "safe_load_config_with_retry_async",
]

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

_logger = logging.getLogger("aioresilient.transformers")
_threads = ThreadPool("transformers", limit=32)

_LOCK_POLL_SECONDS = 0.05
_LONGEST_DELAY = 600.0
_NOT_FOUND = "was not found; check its name, revision and files, and your token if it is private"
_DENIED = "was denied; check its name, your token and your access to it"
_BY_STATUS = {401: _DENIED, 402: _DENIED, 403: _DENIED, 404: _NOT_FOUND, 410: _NOT_FOUND}
_LOOKUP_OPTIONS = ("cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token")


class _Pretrained(Protocol[_T_co]):
    @property
    def from_pretrained(self) -> Callable[..., _T_co]: ...


def safe_load_config_with_retry(
    path: str | os.PathLike[str],
    trust_remote_code: bool = False,
    max_retries: int = 3,
    base_delay: float = 1.0,
    **kwargs: Any,
) -> Any:
    """`AutoConfig.from_pretrained(path, ...)`, guarded as by `safe_from_pretrained`."""
    kwargs.update(trust_remote_code=trust_remote_code, max_retries=max_retries)
    return safe_from_pretrained(_auto_config(), path, base_delay=base_delay, **kwargs)


async def safe_load_config_with_retry_async(
    path: str | os.PathLike[str],
    trust_remote_code: bool = False,
    max_retries: int = 3,
    base_delay: float = 1.0,
    **kwargs: Any,
) -> Any:
    """`safe_load_config_with_retry` for async code."""
    loader = await _threads.run(_auto_config)  # The import takes seconds.
    kwargs.update(trust_remote_code=trust_remote_code, max_retries=max_retries)
    return await safe_from_pretrained_async(loader, path, base_delay=base_delay, **kwargs)


def safe_from_pretrained(
    loader: _Pretrained[_T],
    path: str | os.PathLike[str],
    /,
    *args: Any,
    max_retries: int = 3,
    base_delay: float = 1.0,
    **kwargs: Any,
) -> _T:
    """Call `loader.from_pretrained(path, *args, **kwargs)` under the model's lock, with retries.

    Args:
        loader: A class such as `AutoTokenizer`.
        path: A name on the Hub, or a local folder or file.
        max_retries: How many attempts may follow the first. Waiting for the lock spends none.
        base_delay: The first wait in seconds. Waits double, and are jittered.

    Raises:
        ValueError: The model was not found, access was denied, or every attempt failed. The
            message says which, and `__cause__` is the last error.
    """
    load = _Load(loader, path, args, kwargs)
    policy = load.policy(max_retries, base_delay)
    with load.translating_errors():
        return policy.call_sync(load.attempt)


async def safe_from_pretrained_async(
    loader: _Pretrained[_T],
    path: str | os.PathLike[str],
    /,
    *args: Any,
    max_retries: int = 3,
    base_delay: float = 1.0,
    **kwargs: Any,
) -> _T:
    """`safe_from_pretrained` for async code. The load itself runs in a thread."""
    load = _Load(loader, path, args, kwargs)
    policy = load.policy(max_retries, base_delay)
    with load.translating_errors():
        return await policy.call(load.attempt_async)


def _auto_config() -> Any:
    try:
        from transformers import AutoConfig
    except ModuleNotFoundError as error:
        raise ImportError("This needs `pip install aioresilient[transformers]`.") from error
    return AutoConfig


class _Load(Generic[_T]):
    """One call of `from_pretrained`, with its lock and retries."""

    def __init__(
        self,
        loader: _Pretrained[_T],
        path: str | os.PathLike[str],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        if not hasattr(loader, "from_pretrained"):
            raise TypeError(f"The first argument is a class such as AutoTokenizer, not {loader!r}.")
        self._loader = loader
        self._model = os.fspath(path)
        self._kwargs = kwargs
        self._call = functools.partial(loader.from_pretrained, path, *args, **kwargs)
        self._attempts = 1
        self._permanent_cause: str | None = None
        """Why no retry can help, once that is known."""

    def policy(self, max_retries: int, base_delay: float) -> Retry:
        checks.check_number("max_retries", max_retries)
        checks.check_number("base_delay", base_delay)
        return Retry(
            on=lambda _: (
                self._permanent_cause is None
            ),  # A half-written cache shows up as any error.
            attempts=max_retries + 1,
            backoff=Backoff(initial=base_delay, maximum=max(base_delay, _LONGEST_DELAY)),
            on_retry=self._report,
        )

    def _report(self, event: RetryEvent) -> None:
        self._attempts += 1
        _logger.warning(
            "Loading %r failed with %s; trying again in %.1f s.",
            *(self._model, type(event.error).__name__, event.delay),
        )

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            count = "1 attempt" if self._attempts == 1 else f"{self._attempts} attempts"
            cause = self._permanent_cause or f"could not be loaded in {count}"
            raise ValueError(f"{self._model!r} {cause}. {type(error).__name__}: {error}") from error

    def attempt(self) -> _T:
        lock = ModelLock(self._model)
        while (loaded := self._load_if_free(lock)) is None:
            time.sleep(_LOCK_POLL_SECONDS)
        return loaded[0]

    async def attempt_async(self) -> _T:
        lock = ModelLock(self._model)
        # The thread takes and releases the lock itself, so a load that outlasts a cancel keeps it.
        while (loaded := await _threads.run(self._load_if_free, lock)) is None:  # noqa: ASYNC110
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        return loaded[0]

    def _load_if_free(self, lock: ModelLock) -> tuple[_T] | None:
        callers_error = sys.exception()
        with lock.try_acquire() as ready:
            try:
                return (self._call(),) if ready else None
            except Exception as error:
                causes = filter(None, map(_permanent_cause_of, chain(error, stop=callers_error)))
                self._permanent_cause = next(causes, None) or self._missing_config(error)
                raise

    def _missing_config(self, error: Exception) -> str | None:
        """For a model without config.json, AutoConfig raises the same error as for a broken one."""
        auto = imported("transformers.models.auto.configuration_auto")
        if auto is None or self._loader is not auto.AutoConfig or os.path.isfile(self._model):
            return None
        if not (isinstance(error, ValueError) or os.path.isdir(self._model)):
            return None
        from transformers.utils import cached_file

        name = self._kwargs.get("gguf_file") or "config.json"
        lookup = {key: self._kwargs[key] for key in _LOOKUP_OPTIONS if key in self._kwargs}
        found = cached_file(
            self._model, name, _raise_exceptions_for_missing_entries=False, **lookup
        )
        return None if found else f"was not found: it has no {name}"


def _permanent_cause_of(error: BaseException) -> str | None:
    """Why `error` rules out a retry, if it does."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError | PermissionError):
        return _DENIED
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return _NOT_FOUND  # The second is raised for a local path that does not exist.
    if isinstance(error, errors.LocalEntryNotFoundError):
        # With any other cause, it stands for a Hub that could not be reached.
        offline = isinstance(error.__cause__, errors.OfflineModeIsEnabled | None)
        return "was not found in the cache, and downloads are off" if offline else None
    return _BY_STATUS.get(getattr(getattr(error, "response", None), "status_code", 0))
