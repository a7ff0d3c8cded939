"""Retries for shared file systems, so that a transient NFS or Lustre error does not end a job.

Each blocking function has an async form, named with `_async`. All of them work in forked workers.
"""

from aioresilient._retry.errnos import is_transient_storage_error
from aioresilient.storage._files import (
    read_bytes,
    read_bytes_async,
    read_parquet_with_storage_retry,
    read_parquet_with_storage_retry_async,
    storage_path_exists,
    storage_path_exists_async,
    write_bytes,
    write_bytes_async,
)
from aioresilient.storage._retrying import run_with_storage_retry, run_with_storage_retry_async
from aioresilient.storage._settings import (
    default_initial_sleep_seconds,
    default_max_sleep_seconds,
    default_not_found_seconds,
    default_total_seconds,
    storage_retry_enabled,
)

__all__ = [
    "default_initial_sleep_seconds",
    "default_max_sleep_seconds",
    "default_not_found_seconds",
    "default_total_seconds",
    "is_transient_storage_error",
    "read_bytes",
    "read_bytes_async",
    "read_parquet_with_storage_retry",
    "read_parquet_with_storage_retry_async",
    "run_with_storage_retry",
    "run_with_storage_retry_async",
    "storage_path_exists",
    "storage_path_exists_async",
    "storage_retry_enabled",
    "write_bytes",
    "write_bytes_async",
]
