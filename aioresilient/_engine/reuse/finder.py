"""Which of a call's missing files have another version on this machine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

from aioresilient._engine.reuse import Reuse
from aioresilient._model.entry import Entry
from aioresilient._model.location import RepoLocation, locked_to
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._requests.retrying import RequestLimits
from aioresilient._sources import hub_env
from aioresilient._sources.base import Retrier
from aioresilient._sources.hub import files_url
from aioresilient._sources.table import SourceTable
from aioresilient._store.placement import CacheSettings, Placement
from aioresilient._tasks.pools import disk_threads

if TYPE_CHECKING:
    from aioresilient._engine.reuse.copy import HeadStart
    from aioresilient._sources.xet import XetService

SMALLEST_FILE = 8 << 20
"""A smaller one arrives in about the time that a comparison takes."""
_CONNECTIONS_FOR_ONE_SPARE = 8


class ReuseFinder:
    def __init__(
        self,
        request: Request,
        sources: SourceTable,
        retrier: Retrier,
        cache: CacheSettings,
        limits: RequestLimits,
    ) -> None:
        self._request = request
        self._sources = sources
        self._hub = sources.hub
        self._retrier = retrier
        self._cache = cache
        self._limits = limits
        self._shared: tuple[XetService, HeadStart] | None = None

    async def find(
        self, source: Resolved, placement: Placement, missing: Sequence[Entry]
    ) -> Mapping[str, Reuse]:
        """By path. No request is made yet."""
        large = [entry for entry in missing if (entry.size or 0) >= SMALLEST_FILE and entry.split]
        repo = locked_to(source.manifest.source) if large else None
        if repo is None or self._hub.offline or hub_env.xet_disabled():
            return {}
        listed = source.pin.files if source.pin else {}
        files = [
            (entry, path)
            for entry in large
            if entry.digest and (path := self._path_on_hub(entry, repo))
            if path not in listed or "xet_hash" in listed[path]
        ]
        if not files:
            return {}
        from aioresilient._store.versions import other_versions

        root, cache = placement.layout.root, self._request.absolute(self._cache.folder)
        if not (versions := await disk_threads.run(other_versions, files, repo, root, cache)):
            return {}
        from aioresilient._engine.reuse.compare import Comparison
        from aioresilient._engine.reuse.copy import HeadStart, SharedRangeCopy
        from aioresilient._sources.xet import XetService

        timeouts = self._limits.timeouts
        spare = self._limits.limiter.ceiling // _CONNECTIONS_FOR_ONE_SPARE
        if self._limits.policy.limit is not None:  # A silent service might hold all that it allows.
            spare = 0
        self._shared = self._shared or (
            XetService(self._hub, self._retrier, connections=max(2, spare)),
            HeadStart(timeouts.comparison, spare_connections=bool(spare)),
        )
        xet, head_start = self._shared

        def reuse(entry: Entry, path: str) -> Reuse:
            file, file_id = replace(repo, path=path), listed.get(path, {}).get("xet_hash")
            comparison = Comparison(xet, file, entry.size or 0, file_id, versions[entry.path])
            return SharedRangeCopy(comparison, head_start, timeouts.read)

        return {entry.path: reuse(entry, path) for entry, path in files if entry.path in versions}

    def _path_on_hub(self, entry: Entry, repo: RepoLocation) -> str | None:
        """None unless this call's Hub may be asked for the file.

        A lock file may name another Hub, and whoever prefers mirrors wants this one left alone.
        """
        base = f"{files_url(self._hub.endpoint, repo, repo.revision)}/"
        urls = (url for url in entry.urls if not self._sources.is_last_resort(url, entry))
        return next((unquote(url[len(base) :]) for url in urls if url.startswith(base)), None)
