"""What one call needs everywhere: its options, its environment and its credentials."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING

from aioresilient._engine.kit import Kit, disk_threads, readers
from aioresilient._engine.ranges.mirror import Place
from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request
from aioresilient._model.urls import BUCKET_SCHEMES, HTTP_SCHEMES, origin_of, redact, scheme_of
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._requests.retrying import Errand
from aioresilient._sources import hub_env
from aioresilient._sources.base import Reader
from aioresilient._store.claim import SMALL
from aioresilient.errors import NotFoundError

if TYPE_CHECKING:
    from aioresilient._http.client import Page


class Context:
    def __init__(self, kit: Kit, request: Request, tracker: ProgressTracker) -> None:
        self.kit = kit
        self.request = request
        self.tracker = tracker
        self.endpoint = (kit.settings.endpoint or hub_env.endpoint()).rstrip("/")
        self.hub_origin = origin_of(self.endpoint)
        self.offline = hub_env.is_offline()
        self.credentials = {origin_of(url): dict(h) for url, h in kit.settings.headers.items()}
        """Headers by origin. The Hub's token joins them in `authorize`."""
        self._authorized = False
        self._hub_timeout = hub_env.download_timeout()
        for source in request.sources if request.headers else ():
            if not isinstance(source, Manifest):
                origin = origin_of(str(source).strip())
                self.credentials[origin] = _over(self.credentials.get(origin, {}), request.headers)

    @functools.cached_property
    def cache(self) -> str:
        return self.request.absolute(self.request.cache_dir or hub_env.cache_dir())

    async def authorize(self) -> None:
        """Look for the token only now, since that can be slow, and a warm cache needs none."""
        if self._authorized:
            return
        given = self.kit.settings.token if self.request.token is None else self.request.token
        if hub_env.token_may_block(given):
            token = await disk_threads.run(hub_env.find_token, given)
        else:
            token = hub_env.find_token(given)
        headers = self.credentials.setdefault(self.hub_origin, {})
        if token and "authorization" not in map(str.lower, headers):
            headers["Authorization"] = f"Bearer {token}"
        self._authorized = True

    def is_on_hub(self, url: str) -> bool:
        return scheme_of(url) in HTTP_SCHEMES and origin_of(url) == self.hub_origin

    def reachable(self, entry: Entry) -> list[str]:
        return [url for url in entry.urls if not (self.offline and self.is_on_hub(url))]

    def places(self, entry: Entry) -> list[Place]:
        if not (urls := self.reachable(entry)):
            raise NotFoundError(f"{entry.path} is not cached; unset HF_HUB_OFFLINE to fetch it")
        return [self.place(entry, url) for url in urls]

    def place(self, entry: Entry, url: str) -> Place:
        """A place that knows nothing yet. Only the one that was listed is held to its version."""
        scheme = scheme_of(url)
        version = entry.version if entry.digest is None and url == entry.urls[0] else None
        if scheme in BUCKET_SCHEMES:
            return self._at(self.kit.buckets.reader(url, version), url)
        if scheme not in HTTP_SCHEMES:
            return self.local_place(url, version)
        reader = self.kit.http_reader(
            url,
            self.credentials,
            size=entry.size,
            version=version,
            has_digest=entry.digest is not None,
            locate="/resolve/" in url and (entry.size or 0) > 8 * SMALL,
        )
        return self._at(reader, url)

    def local_place(self, path: str, version: str | None = None) -> Place:
        from aioresilient._sources.local import LocalReader

        return self._at(LocalReader(self.request.absolute(path), readers, version), path)

    def _at(self, reader: Reader, url: str) -> Place:
        return Place(url, reader, self.kit.pool.host(reader.host), self._first_byte(reader.host))

    def _first_byte(self, host: str) -> float:
        """A mirror of the Hub may be slow to answer while it fetches a file itself."""
        return self._hub_timeout if host == self.hub_origin else 0.0

    async def get(self, url: str, *, limit: int, hub: bool = False) -> "Page":
        """Read a small document, with retries."""
        origin = origin_of(url)
        if origin == self.hub_origin:
            await self.authorize()

        async def request(silence: float) -> "Page":
            silence = max(silence, self._first_byte(origin))
            session = self.kit.session
            return await session.get(url, self.credentials, limit=limit, silence=silence, hub=hub)

        return await Errand(self.kit, self.tracker.asking, origin).run(request, redact(url))


def _over(headers: Mapping[str, str], newer: Mapping[str, str]) -> dict[str, str]:
    replaced = set(map(str.lower, newer))
    return {**{name: headers[name] for name in headers if name.lower() not in replaced}, **newer}
