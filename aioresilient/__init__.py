"""Retries, bounded task groups and verified, resumable downloads for asyncio.

The package is layered, and each line imports only from the lines above it::

    errors
    _retry                   one retry decision and its drivers
    _tasks                   the group, threads that no task outlives, the I/O loop
    _model                   requests, manifests, digests, safe paths: plain data, no I/O
    _http                    the HTTP client
    _sources _store          where bytes come from, and the disk that they go to
    _progress                counting and display
    _requests                connection limits and retries, for every request
    _resolve                 from the text of a source to a manifest
    _engine                  the transfer; start reading at `_engine/transfer.py`
    _cluster _workers        the same transfer on many nodes, and in worker processes
    _api                     `Client`, `Job` and the functions
    sync storage testing types
    integrations
    _cli

Names load on first use, so that a program that only retries never imports the engine.
"""

import importlib
from typing import TYPE_CHECKING

from aioresilient._version import __version__ as __version__

if TYPE_CHECKING:
    from aioresilient._api.client import Client
    from aioresilient._api.functions import fetch, prefetch, start_prefetch, upload
    from aioresilient._api.job import Job
    from aioresilient._model.manifest import Manifest
    from aioresilient._progress.snapshot import Progress
    from aioresilient._retry import (
        Backoff,
        CircuitBreaker,
        RateLimit,
        Retry,
        RetryAfter,
        RetryBudget,
        RetryEvent,
        is_transient,
        retry,
    )
    from aioresilient._tasks.anyio_group import map_bounded, open_group
    from aioresilient._tasks.completed import as_completed

__all__ = [
    "Backoff",
    "CircuitBreaker",
    "Client",
    "Job",
    "Manifest",
    "Progress",
    "RateLimit",
    "Retry",
    "RetryAfter",
    "RetryBudget",
    "RetryEvent",
    "as_completed",
    "fetch",
    "is_transient",
    "map_bounded",
    "open_group",
    "prefetch",
    "retry",
    "start_prefetch",
    "upload",
]

_SUBMODULES = ("errors", "integrations", "storage", "sync", "testing", "types")
_HOMES = dict.fromkeys(__all__, "_retry") | {
    "Client": "_api.client",
    "Job": "_api.job",
    "Manifest": "_model.manifest",
    "Progress": "_progress.snapshot",
    "as_completed": "_tasks.completed",
    "fetch": "_api.functions",
    "map_bounded": "_tasks.anyio_group",
    "open_group": "_tasks.anyio_group",
    "prefetch": "_api.functions",
    "start_prefetch": "_api.functions",
    "upload": "_api.functions",
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelling.

    def _load(module):
        # Python locks a submodule before its package. So two threads can deadlock, if one imports
        # `_retry` while the other reaches it through one of its submodules.
        if module != "errors":
            importlib.import_module(f"{__name__}._retry")
        return importlib.import_module(f"{__name__}.{module}")

    def __getattr__(name):
        if name in _SUBMODULES:
            return _load(name)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(_load(_HOMES[name]), name)
        globals()[name] = value
        return value

    def __dir__():
        return sorted({*globals(), *__all__, *_SUBMODULES})
