"""Filling the cache with all that the pinned checksum lists name."""

import contextlib
import dataclasses
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from aioresilient._api.configure import default_rate
from aioresilient._model.checksums import parse_checksums
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.request import Request
from aioresilient._model.select import select
from aioresilient._model.settings import DEFAULT_CONNECTIONS, DEFAULT_POLICY, Settings
from aioresilient._model.urls import join
from aioresilient._tasks.loop import run_blocking, run_on_engine
from aioresilient.integrations.flashinfer import _environment as environment
from aioresilient.integrations.flashinfer._cubins import cache_request
from aioresilient.integrations.flashinfer._pins import pinned_lists
from aioresilient.integrations.flashinfer._runners import THROTTLING_STATUSES, threads
from aioresilient.storage import read_bytes

if TYPE_CHECKING:
    from aioresilient._progress.tracker import ProgressTracker

Patterns = str | Iterable[str]


def prefetch_cubins(*, include: Patterns = (), exclude: Patterns = ()) -> Path:
    """Fill the cache with the kernels and headers that the installed FlashInfer pins.

    Intact files stay, damaged ones are fetched again, and nothing is deleted.

    Args:
        include: Patterns for paths in the repository, such as "*/fmha/*". Only these are fetched.
        exclude: Patterns of paths to leave out.

    Returns:
        The cache's folder.

    Raises:
        aioresilient.errors.TransferError: One of its subclasses, which says what to do.
    """
    return run_blocking(Prefetch(include, exclude).run)


async def prefetch_cubins_async(*, include: Patterns = (), exclude: Patterns = ()) -> Path:
    """`prefetch_cubins` for async code."""
    prefetch = await threads.run(Prefetch, include, exclude)
    return await run_on_engine(prefetch.run)


class Prefetch:
    """One prefetch. The constructor reads the pins and blocks; `run` is for the I/O loop."""

    def __init__(
        self,
        include: Patterns,
        exclude: Patterns,
        *,
        connections: int | None = None,
        max_rate: float | None = None,
    ) -> None:
        self._include, self._exclude = _patterns(include), _patterns(exclude)
        self._cache, self._repository = environment.cache_folder(), environment.repository()
        self._lists = [
            Entry(path=path, urls=(join(self._repository, path),), digest=Digest("sha256", sha256))
            for path, sha256 in pinned_lists().items()
        ]
        timeout = max(DEFAULT_POLICY.timeout or 0, environment.retry_window())
        self._settings = Settings(
            connections=connections or environment.connections() or DEFAULT_CONNECTIONS,
            max_rate=max_rate or default_rate(),
            policy=dataclasses.replace(DEFAULT_POLICY, timeout=timeout),
            transient_statuses=THROTTLING_STATUSES,
        )

    async def run(self, tracker: "ProgressTracker | None" = None) -> Path:
        from aioresilient._engine.engine import Engine
        from aioresilient._progress.tracker import ProgressTracker

        async with contextlib.aclosing(Engine(self._settings)) as engine:
            await engine.download(cache_request(self._lists, self._cache), ProgressTracker())
            await engine.download(await threads.run(self._request), tracker or ProgressTracker())
        return Path(self._cache)

    def _request(self) -> Request:
        listed = [entry for pinned in self._lists for entry in self._listed_in(pinned.path)]
        chosen = select(listed, include=self._include, exclude=self._exclude, what="FlashInfer")
        return cache_request(chosen, self._cache)

    def _listed_in(self, path: str) -> Iterator[Entry]:
        folder, name = posixpath.split(path)
        content = read_bytes(Path(self._cache, path))
        for entry in parse_checksums(content, base=join(self._repository, folder), what=path):
            if entry.path != name:  # `sha256sum * > list` names the list itself, while still empty.
                yield dataclasses.replace(entry, path=f"{folder}/{entry.path}")


def _patterns(patterns: Patterns) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)
