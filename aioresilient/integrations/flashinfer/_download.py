"""`download_file`, and `install`, which replaces FlashInfer's own with it."""

import asyncio
import importlib
import math
import os
import sys
import time

from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import url_refusal
from aioresilient._model.request import Request, StrPath
from aioresilient._model.urls import is_local, origin_of, redact
from aioresilient._retry import Backoff, Retry, checks
from aioresilient._tasks.loop import run_blocking, run_on_engine
from aioresilient.errors import ManifestError, TransferError, UnavailableError
from aioresilient.integrations._lock_file import LockFile
from aioresilient.integrations.flashinfer import _environment as environment
from aioresilient.integrations.flashinfer._cubins import expected_digest
from aioresilient.integrations.flashinfer._runners import logger, runner_for, threads

_LOCK_POLL = 0.02
_LONGEST_DELAY = 600.0
_FLASHINFERS_LOCK_TIMEOUT = 900.0


def download_file(
    source: StrPath,
    local_path: StrPath,
    retries: int = 3,
    delay: float = 5,
    timeout: float = 10,
    lock_timeout: float = 30,
) -> bool:
    """Publish a copy of a URL or a local file at `local_path`, atomically.

    Args:
        retries: How many attempts to make in all. One that brings new bytes starts the count anew.
        delay: The first wait in seconds. Waits double, and are jittered.
        timeout: Seconds of silence that end an attempt. A transfer that moves may take any time.
        lock_timeout: Seconds to wait for `<local_path>.lock`. A negative number has no limit.

    Returns:
        Whether it worked. If not, the cause is logged, and `local_path` is as it was.
    """
    return run_blocking(
        _FileDownload(source, local_path, retries, delay, timeout, lock_timeout).run
    )


async def download_file_async(
    source: StrPath,
    local_path: StrPath,
    retries: int = 3,
    delay: float = 5,
    timeout: float = 10,
    lock_timeout: float = 30,
) -> bool:
    """`download_file` for async code."""
    download = _FileDownload(source, local_path, retries, delay, timeout, lock_timeout)
    return await run_on_engine(download.run)


def install() -> None:
    """Import FlashInfer, and have it fetch its kernels and headers through `download_file`."""
    # Rebinding anything further up would miss the modules that have imported it by name.
    loader = importlib.import_module(environment.LOADER)
    for module in filter(None, (loader, sys.modules.get("flashinfer.artifacts"))):
        vars(module)["download_file"] = _for_flashinfer


def _for_flashinfer(
    source: StrPath,
    destination: StrPath,
    retries: int = 4,
    delay: float = 5,
    timeout: float = 10,
    lock_timeout: float | None = None,
    session: object = None,
    *,
    expected_sha256: str | None = None,
) -> bool:
    """With FlashInfer's own signature. `session`, one of requests', has no use here."""
    lock_wait = _FLASHINFERS_LOCK_TIMEOUT if lock_timeout is None else lock_timeout
    download = _FileDownload(
        source, destination, retries, delay, timeout, lock_wait, expected_sha256
    )
    return run_blocking(download.run)


class _FileDownload:
    """One call. It is made on the caller's thread, and runs on the I/O loop."""

    def __init__(
        self,
        source: StrPath,
        path: StrPath,
        retries: int,
        delay: float,
        timeout: float,
        lock_timeout: float,
        sha256: str | None = None,
    ) -> None:
        checks.check_count("retries", retries)
        checks.check_number("delay", delay)
        checks.check_time_limit("timeout", timeout)
        source = os.fspath(source)
        self._source = os.path.abspath(source) if is_local(source) else source
        self._path = os.path.abspath(path)
        self._refusal = url_refusal(os.fspath(path))
        self._sha256 = sha256
        backoff = Backoff(initial=delay, maximum=max(delay, _LONGEST_DELAY))
        # To the engine, an attempt's timeout bounds its silence.
        self._policy = Retry(attempts=retries, attempt_timeout=timeout, backoff=backoff)
        self._lock_timeout = math.inf if lock_timeout < 0 else lock_timeout

    async def run(self) -> bool:
        # Not the engine's own wait for the lock, which ends by going ahead without it.
        lock = LockFile(f"{self._path}.lock")
        try:
            request = self._request()
            await self._acquire(lock)
            throttled = origin_of(self._source) == origin_of(environment.repository())
            await runner_for(self._policy, throttled=throttled).download(request).wait()
        except (TransferError, OSError) as error:
            logger.error("Cannot download %r: %s", redact(self._source), error)
            return False
        finally:
            await threads.finish(lock.release)
        return True

    def _request(self) -> Request:
        if self._refusal:
            raise ManifestError(self._refusal)
        folder, name = os.path.split(self._path)
        entry = Entry(path=name, urls=(self._source,), digest=expected_digest(self._sha256))
        return Request(sources=(Manifest([entry]),), to=folder, distrust=True)

    async def _acquire(self, lock: LockFile) -> None:
        """Not `AsyncFileLock`: on a hung mount, its executor's threads would block the exit."""
        deadline = time.monotonic() + self._lock_timeout
        while not await threads.run(_may_proceed, lock, undo=lambda _: lock.release()):
            if time.monotonic() >= deadline:
                raise UnavailableError(
                    f"{await threads.run(lock.holder)} still holds {lock.path!r} after "
                    f"{self._lock_timeout:g} s; end it, or raise lock_timeout"
                )
            await asyncio.sleep(_LOCK_POLL)


def _may_proceed(lock: LockFile) -> bool:
    try:
        return lock.try_acquire()
    except OSError as error:  # The lock only saves bandwidth: publishing is atomic without it.
        logger.info("Going on without the lock %r: %s", lock.path, error)
        return True
