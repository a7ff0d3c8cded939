"""Common file operations, retried. `options` are those of `run_with_storage_retry`."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Any

from aioresilient._model.paths import url_refusal
from aioresilient._store.files import Bytes, status_of, write_atomically
from aioresilient.storage._retrying import (
    StrPath,
    run_with_storage_retry,
    run_with_storage_retry_async,
)

if TYPE_CHECKING:
    import pandas

_MISSING = (FileNotFoundError, NotADirectoryError)


def storage_path_exists(path: StrPath, **options: Any) -> bool:
    """Whether `path` exists. Unlike `os.path.exists`, it never takes an error for "no"."""
    with contextlib.suppress(*_MISSING):
        return run_with_storage_retry(_exists, _local(path), **_labelled("stat", path, options))
    return False


async def storage_path_exists_async(path: StrPath, **options: Any) -> bool:
    """`storage_path_exists` for async code."""
    with contextlib.suppress(*_MISSING):
        options = _labelled("stat", path, options)
        return await run_with_storage_retry_async(_exists, _local(path), **options)
    return False


def read_parquet_with_storage_retry(path: StrPath, **kwargs: Any) -> pandas.DataFrame:
    """`pandas.read_parquet`, retried. It gets the keywords that are not options of the retry."""
    return run_with_storage_retry(_read_parquet, path, **_labelled("read_parquet", path, kwargs))


async def read_parquet_with_storage_retry_async(path: StrPath, **kwargs: Any) -> pandas.DataFrame:
    """`read_parquet_with_storage_retry` for async code."""
    kwargs = _labelled("read_parquet", path, kwargs)
    return await run_with_storage_retry_async(_read_parquet, path, **kwargs)


def read_bytes(path: StrPath, **options: Any) -> bytes:
    """The whole of a small file."""
    return run_with_storage_retry(_read, _local(path), **_labelled("read", path, options))


async def read_bytes_async(path: StrPath, **options: Any) -> bytes:
    """`read_bytes` for async code."""
    return await run_with_storage_retry_async(
        _read, _local(path), **_labelled("read", path, options)
    )


def write_bytes(path: StrPath, data: Bytes, **options: Any) -> None:
    """Replace a small file, making its folders. Readers see all of the old or all of the new."""
    run_with_storage_retry(_write, _local(path), data, **_labelled("write", path, options))


async def write_bytes_async(path: StrPath, data: Bytes, **options: Any) -> None:
    """`write_bytes` for async code. A cancel waits for an attempt that has begun."""
    options = _labelled("write", path, options)
    await run_with_storage_retry_async(_write, _local(path), data, **options)


def _labelled(description: str, path: StrPath, options: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "path": path, **options}


def _local(path: StrPath) -> StrPath:
    if refusal := url_refusal(os.fsdecode(path)):
        raise ValueError(f"{refusal}.")
    return path


def _exists(path: StrPath) -> bool:
    """It raises for a missing path, so that `retry_not_found` can wait for it."""
    return bool(os.stat(path))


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
