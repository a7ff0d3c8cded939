"""Which source serves which URL.

A new kind of storage implements `base.Source`, and is one more row of `_SOURCES`. `_model/urls.py`
and `_model/location.py` have to accept its scheme, since they check a URL before it comes here.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping

from aioresilient._model.allowed_sources import check_sources
from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.mirror_names import MirrorNames
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._model.urls import BUCKET_SCHEMES, HTTP_SCHEMES, origin_of, scheme_of
from aioresilient._sources.base import Source
from aioresilient._sources.clients import Clients
from aioresilient._sources.http.source import HttpSource
from aioresilient._sources.hub_source import HubSource
from aioresilient.errors import NotFoundError


def _local(clients: Clients, request: Request) -> Source:
    from aioresilient._sources.local import LocalSource

    return LocalSource(request.absolute)


def _bucket(clients: Clients, request: Request) -> Source:
    from aioresilient._sources.bucket import BucketSource

    return BucketSource(clients.buckets)


_SOURCES: dict[str, Callable[[Clients, Request], Source]] = {
    "": _local,
    **dict.fromkeys(BUCKET_SCHEMES, _bucket),
}
"""By scheme, besides HTTP. Each is imported and made when a call first needs it."""


class SourceTable:
    """The sources of one call, with that call's credentials."""

    def __init__(self, clients: Clients, settings: Settings, request: Request) -> None:
        self._clients = clients
        self._request = request
        self._credentials = _credentials(settings, request)
        token = settings.token if request.token is None else request.token
        self.hub = HubSource(clients, self._credentials, endpoint=settings.endpoint, token=token)
        check_sources(request, self.hub.endpoint)
        self._http = HttpSource(clients, self._credentials)
        self.hub.content_disposition = self._http.content_disposition = request.content_disposition
        self._made: dict[str, Source] = {}
        self.names = MirrorNames(request)

    def of(self, url: str) -> Source:
        scheme = scheme_of(url)
        if scheme in HTTP_SCHEMES:
            return self.http_of(url)
        if scheme not in self._made:
            self._made[scheme] = _SOURCES[scheme](self._clients, self._request)
        return self._made[scheme]

    def http_of(self, url: str) -> HttpSource:
        return self.hub if origin_of(url) == self.hub.origin else self._http

    def online_urls(self, entry: Entry) -> list[str]:
        """Those of the file's URLs that may be asked."""
        if not self.hub.offline:
            return list(entry.urls)
        return [url for url in entry.urls if not self.of(url).offline]

    def is_last_resort(self, url: str, entry: Entry) -> bool:
        """Whether `url` is to give only what the file's other URLs cannot."""
        return self._request.prefer_mirrors and len(entry.urls) > 1 and url == entry.urls[0]

    def required_urls(self, entry: Entry) -> list[str]:
        """`online_urls`, of which there has to be one."""
        if not (urls := self.online_urls(entry)):
            raise NotFoundError(f"{entry.path} is not cached; unset HF_HUB_OFFLINE to fetch it")
        return urls

    async def prepare(self, entries: Iterable[Entry]) -> None:
        """Set up the sources of these files, once for each host."""
        by_host = {tuple(url.split("/", 3)[:3]): url for entry in entries for url in entry.urls}
        for url in by_host.values():
            if not (source := self.of(url)).offline:
                await source.prepare(url)

    def request_key(self, entry: Entry) -> Hashable:
        """Equal for two calls only if their requests for this file would be the same."""
        headers = tuple((origin, tuple(h.items())) for origin, h in self._credentials.items() if h)
        urls = tuple(url if "://" in url else self._request.absolute(url) for url in entry.urls)
        return urls, entry.size, entry.version, headers, self._request.max_bytes


def _credentials(settings: Settings, request: Request) -> dict[str, dict[str, str]]:
    """Headers by origin. A call's own replace the client's, for the origins of its sources."""
    credentials = {origin_of(url): dict(headers) for url, headers in settings.headers.items()}
    for source in request.sources if request.headers else ():
        urls = [e.urls[0] for e in source.files] if isinstance(source, Manifest) else [str(source)]
        for origin in {origin_of(url.strip()) for url in urls}:
            credentials[origin] = _updated(credentials.get(origin, {}), request.headers)
    return credentials


def _updated(headers: Mapping[str, str], newer: Mapping[str, str]) -> dict[str, str]:
    replaced = set(map(str.lower, newer))
    return {**{name: headers[name] for name in headers if name.lower() not in replaced}, **newer}
