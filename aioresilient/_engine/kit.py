"""What all calls of one engine share: connections, threads and budgets."""

import functools
import logging
import os
import resource
from dataclasses import replace
from typing import TYPE_CHECKING

from aioresilient._model.settings import Settings
from aioresilient._requests.host import Host
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._retry import is_transient_storage_error
from aioresilient._store.claim import SMALL, attempt_all, publish_all
from aioresilient._tasks.allowance import Allowance
from aioresilient._tasks.batch import Batcher
from aioresilient._tasks.threads import ThreadPool

if TYPE_CHECKING:
    from aioresilient._http.client import HttpClient
    from aioresilient._sources.bucket import Buckets
    from aioresilient._sources.http.reader import HttpReader

logger = logging.getLogger("aioresilient.transfer")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2


class Writers:
    """The first files each get one thread to themselves, and any more share the rest.

    Linux lets one buffered write into a file at a time, and threads that wait for that spin.
    """

    def __init__(self) -> None:
        self._shared = ThreadPool("write", 8)
        self._free = [ThreadPool("write", 1) for _ in range(8)]
        self._lent: dict[object, ThreadPool] = {}

    def lend(self, file: object) -> ThreadPool:
        if self._free:
            self._lent[file] = self._free.pop()
        return self._lent.get(file, self._shared)

    def take_back(self, file: object, *, maybe_stuck: bool) -> None:
        if thread := self._lent.pop(file, None):
            self._free.append(ThreadPool("write", 1) if maybe_stuck else thread)


# Kept apart, so that a slow disk cannot hold up the journals, nor a hung source the destination.
writers = Writers()
hash_threads = ThreadPool("hash", min(16, 2 * _CORES))
journals = ThreadPool("journal", 4)
disk_threads = ThreadPool("chore", 16)
readers = ThreadPool("read", 32)


def _is_storage_hiccup(error: Exception) -> bool:
    """A file of ours that has vanished was cleaned away or taken over, so we start again."""
    return isinstance(error, FileNotFoundError) or (
        isinstance(error, OSError) and is_transient_storage_error(error)
    )


class Kit:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.storage_policy = replace(
            settings.policy, on=_is_storage_hiccup, budget=None, breaker=None
        )
        # A connection holds one descriptor, a small file two and a large one three. These shares
        # leave a sixth of the limit to the rest of the program.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = limit if limit > 0 else 1 << 20
        self.pool = ConnectionLimiter(
            max(1, min(settings.connections, limit // 4)), settings.max_rate
        )
        self._small = Allowance(max(1, min(256, limit // 6)))
        self._large = Allowance(max(1, min(48, limit // 24)))
        self._unsized = Allowance(max(1, min(128, limit // 24)))
        self.claims = Batcher(disk_threads, attempt_all)
        self.small_files = Batcher(disk_threads, publish_all)

    def open_files(self, size: int | None) -> Allowance:
        return self._unsized if size is None else self._small if size <= SMALL else self._large

    @functools.cached_property
    def session(self) -> "HttpClient":
        from aioresilient._http.client import HttpClient

        return HttpClient(
            max_idle=self.pool.ceiling,
            transport=self.settings.transport,
            transient_statuses=self.settings.transient_statuses,
            spare=lambda: self.pool.spare,
        )

    @functools.cached_property
    def http_reader(self) -> "functools.partial[HttpReader]":
        from aioresilient._sources.http.reader import HttpReader

        return functools.partial(HttpReader, self.session)

    @functools.cached_property
    def buckets(self) -> "Buckets":
        from aioresilient._sources.bucket import Buckets

        return Buckets(self.settings.buckets)

    @property
    def used_http(self) -> bool:
        return "session" in vars(self)

    def has_answered(self, host: Host) -> bool:
        return host.answered or (self.used_http and self.session.has_answered(host.name))
