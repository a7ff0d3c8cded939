"""Common steps on files, retried. `options` are those of `run_with_storage_retry`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import aiofiles
import aiofiles.os

from aioresilient._store.files import Bytes, status_of, write_atomically
from aioresilient._tasks.threads import outwait
from aioresilient.storage._retrying import (
    StrPath,
    run_with_storage_retry,
    run_with_storage_retry_async,
    threads,
)

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")


def storage_path_exists(path: StrPath, **options: Any) -> bool:
    """Whether `path` exists. Unlike `os.path.exists`, it never takes an error for "no"."""
    return run_with_storage_retry(_exists, path, **_about("stat", path, options))


async def storage_path_exists_async(path: StrPath, **options: Any) -> bool:
    """`storage_path_exists` for async code."""
    return await run_with_storage_retry_async(_exists, path, **_about("stat", path, options))


def read_parquet_with_storage_retry(path: StrPath, **kwargs: Any) -> pandas.DataFrame:
    """`pandas.read_parquet`, retried. It gets the keywords that are not options of the retry."""
    return run_with_storage_retry(_read_parquet, path, **_about("read_parquet", path, kwargs))


async def read_parquet_with_storage_retry_async(path: StrPath, **kwargs: Any) -> pandas.DataFrame:
    """`read_parquet_with_storage_retry` for async code."""
    kwargs = _about("read_parquet", path, kwargs)
    return await run_with_storage_retry_async(_read_parquet, path, **kwargs)


def read_bytes(path: StrPath, **options: Any) -> bytes:
    """The whole of a small file."""
    return run_with_storage_retry(_read, path, **_about("read", path, options))


async def read_bytes_async(path: StrPath, **options: Any) -> bytes:
    """`read_bytes` for async code."""
    options = _about("read", path, options)
    return await run_with_storage_retry_async(_to_the_end, _read_async, path, **options)


def write_bytes(path: StrPath, data: Bytes, **options: Any) -> None:
    """Replace a small file, making its folders. Readers see all of the old or all of the new."""
    run_with_storage_retry(_write, path, data, **_about("write", path, options))


async def write_bytes_async(path: StrPath, data: Bytes, **options: Any) -> None:
    """`write_bytes` for async code. A cancel lets an attempt that has begun come to its end."""
    options = _about("write", path, options)
    await run_with_storage_retry_async(_to_the_end, _write_async, path, data, **options)


def _about(description: str, path: StrPath, options: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "path": path, **options}


def _exists(path: StrPath) -> bool:
    return status_of(os.fspath(path)) is not None


def _read_parquet(path: StrPath, **kwargs: Any) -> pandas.DataFrame:
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ImportError("Reading Parquet needs `pip install aioresilient[parquet]`.") from error
    return pandas.read_parquet(path, **kwargs)


def _read(path: StrPath) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: StrPath, data: Bytes) -> None:
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    old = status_of(os.fspath(path))
    write_atomically(path, data, mode=None if old is None else old.st_mode & 0o777)


class _OwnThreads(concurrent.futures.Executor):
    """Keeps aiofiles off the loop's executor, where a hung mount would block DNS and the exit."""

    def submit(
        self, fn: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[T]:
        call = threads.run(functools.partial(fn, *args, **kwargs))
        return asyncio.run_coroutine_threadsafe(call, asyncio.get_running_loop())


async def _read_async(path: StrPath) -> bytes:
    # Not `async with`, which closes the file on the loop's executor whichever one it was given.
    file = await aiofiles.open(path, "rb", executor=_OwnThreads())
    try:
        return await file.read()
    finally:
        await file.close()


async def _write_async(path: StrPath, data: Bytes) -> None:
    await aiofiles.os.wrap(_write)(path, data, executor=_OwnThreads())


async def _to_the_end(step: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Hold a cancel back until `step` is over: aiofiles would return while its thread writes on."""
    task = asyncio.ensure_future(step(*args))
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Marks it as seen.
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await outwait(task)
        raise
