"""A lock for each model, so that threads and processes load it one at a time."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterator
from contextvars import ContextVar
from time import monotonic

from aioresilient._model.paths import url_refusal
from aioresilient._retry.errnos import is_transient_storage_error
from aioresilient.integrations._lock_file import LockFile

logger = logging.getLogger("aioresilient.transformers")

REPORT_AFTER = 10.0
HOLD_LIMIT = 300.0
"""Seconds for which one holder may keep the others waiting. A queue that moves has no limit."""

# Remote code may load its own config while it is being loaded, and must not wait for itself.
_held_paths: ContextVar[frozenset[str]] = ContextVar(
    "aioresilient.model_locks", default=frozenset()
)


class ModelLock:
    """One caller's wait for a model's lock."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._folder = os.environ.get("MEGATRON_CONFIG_LOCK_DIR", "")
        if refusal := url_refusal(self._folder):
            logger.warning("MEGATRON_CONFIG_LOCK_DIR is ignored: %s.", refusal)
            self._folder = ""
        self._holder: object = None
        self._since = 0.0
        self._reported = False

    @contextlib.contextmanager
    def try_acquire(self) -> Iterator[bool]:
        """Say at once whether the caller may load now, and if so, keep the others out."""
        lock = LockFile(_lock_path(self._model, self._folder))
        try:
            ready = lock.path in _held_paths.get() or self._try_lock(lock)
            token = _held_paths.set(_held_paths.get() | {lock.path})
            try:
                yield ready
            finally:
                _held_paths.reset(token)
        finally:
            lock.release()

    def _try_lock(self, lock: LockFile) -> bool:
        try:
            if not lock.try_acquire():
                return self._holder_is_stuck(lock)
        except OSError as error:  # Such as a read-only cache, which nobody can half write either.
            logger.warning(
                "Loading %r without a lock (%s); set MEGATRON_CONFIG_LOCK_DIR to a folder that "
                "all ranks can write to.",
                *(self._model, error),
            )
            return True
        with contextlib.suppress(OSError):
            os.utime(lock.path)  # Shows the waiters, also on other hosts, that the queue has moved.
        return True

    def _holder_is_stuck(self, lock: LockFile) -> bool:
        holder = os.stat(lock.path).st_mtime_ns
        if holder != self._holder:
            self._holder, self._since = holder, monotonic()
        waited = monotonic() - self._since
        if waited >= HOLD_LIMIT:
            logger.warning(
                "Loading %r without its lock, which %s has held for %.0f s.",
                *(self._model, lock.holder(), waited),
            )
            return True
        if waited >= REPORT_AFTER and not self._reported:
            self._reported = True
            logger.warning("Waiting for %s to finish loading %r.", lock.holder(), self._model)
        return False


def _lock_path(model: str, folder: str) -> str:
    """Megatron-Bridge's name for the lock, so that its own loader and ours exclude each other."""
    from huggingface_hub import constants

    folder = folder or constants.HF_HOME
    key = hashlib.md5(os.fsencode(_canonical(model)), usedforsecurity=False).hexdigest()
    return os.path.join(os.path.expanduser(folder), f".megatron_config_lock_{key}.lock")


def _canonical(model: str) -> str:
    """The real path of a local model's folder, or else the Hub name."""
    # The folder comes first: a snapshot's config.json is a link to somewhere else.
    folder = (os.path.dirname(model) or ".") if os.path.isfile(model) else model
    try:
        return os.path.realpath(folder, strict=True)
    except OSError as error:
        if is_transient_storage_error(error):
            raise  # transformers would take the folder for a Hub name, and report it as not found.
        return model
