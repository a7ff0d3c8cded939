"""Any HTTP server as a source."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from aioresilient._model.entry import Entry
from aioresilient._model.urls import file_name, origin_of, redact
from aioresilient._sources.base import Listing, Reader, Retrier, Source, listed_version
from aioresilient._sources.clients import Clients

if TYPE_CHECKING:
    from aioresilient._http.client import Page

_WORTH_A_HEAD = 2 << 20
"""For a larger file on a Hub, one HEAD finds the signed URL that all its ranges then use."""


class HttpSource(Source):
    def __init__(self, clients: Clients, credentials: Mapping[str, Mapping[str, str]]) -> None:
        """`credentials` are headers, by the origin that may see them."""
        self._clients = clients
        self._credentials = credentials

    async def list(self, url: str, retrier: Retrier) -> Listing:
        """HTTP has no listings, and the first reply of a download tells the size and version."""
        entry = Entry(path=file_name(url), urls=(url,))
        return Listing(entry.path, (entry,), single=True)

    def reader(self, url: str, entry: Entry) -> Reader:
        from aioresilient._sources.http.reader import HttpReader

        return HttpReader(
            self._clients.http,
            url,
            self._credentials,
            size=entry.size,
            version=listed_version(entry, url),
            has_digest=entry.digest is not None,
            locate="/resolve/" in url and (entry.size or 0) > _WORTH_A_HEAD,
        )

    async def get_api_page(self, url: str, retrier: Retrier, *, limit: int) -> "Page":
        """One reply of a Hub's API, whole. A mirror that is a Hub is asked through this, too."""

        async def request(timeout: float) -> "Page":
            timeout = max(timeout, self.reply_timeout)
            http = self._clients.http
            return await http.get(url, self._credentials, limit=limit, silence=timeout, hub=True)

        await self.prepare(url)
        return await retrier(request, origin_of(url), redact(url))
