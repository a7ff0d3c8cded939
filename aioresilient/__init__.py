"""Retries, bounded task groups and verified, resumable downloads for asyncio.

The package is layered, and each line imports only from the lines above it::

    errors
    _retry                   one retry decision and its drivers
    _tasks                   bounded groups, thread offload, the I/O loop
    _plan                    manifests, safe paths, range sets, the scheduler: all pure
    _sources _store _display where bytes come from, where they go, how progress looks
    _transfer                the engine, jobs and the client
    sync storage testing
    integrations
    _cli

Names load on first use, so that a program that only retries never imports the engine.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from aioresilient._plan.manifest import Manifest
    from aioresilient._plan.progress import Progress
    from aioresilient._retry import (
        Backoff,
        CircuitBreaker,
        Retry,
        RetryAfter,
        RetryBudget,
        RetryEvent,
        is_transient,
        retry,
    )
    from aioresilient._tasks.groups import map_bounded, open_group
    from aioresilient._transfer.client import Client
    from aioresilient._transfer.default import fetch, prefetch, start_prefetch
    from aioresilient._transfer.job import Job

__all__ = [
    "Backoff",
    "CircuitBreaker",
    "Client",
    "Job",
    "Manifest",
    "Progress",
    "Retry",
    "RetryAfter",
    "RetryBudget",
    "RetryEvent",
    "fetch",
    "is_transient",
    "map_bounded",
    "open_group",
    "prefetch",
    "retry",
    "start_prefetch",
]

_SUBMODULES = ("errors", "integrations", "storage", "sync", "testing")
_HOMES = dict.fromkeys(__all__, "_retry") | {
    "Client": "_transfer.client",
    "Job": "_transfer.job",
    "Manifest": "_plan.manifest",
    "Progress": "_plan.progress",
    "fetch": "_transfer.default",
    "map_bounded": "_tasks.groups",
    "open_group": "_tasks.groups",
    "prefetch": "_transfer.default",
    "start_prefetch": "_transfer.default",
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelling.

    def __getattr__(name):
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        globals()[name] = value
        return value

    def __dir__():
        return sorted({*globals(), *__all__, *_SUBMODULES})
