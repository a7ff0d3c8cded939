"""Any HTTP server as a source."""

import asyncio
import contextlib
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from aioresilient._model.entry import Entry
from aioresilient._model.failures import TransientError
from aioresilient._model.urls import file_name, origin_of, redact
from aioresilient._sources.base import (
    Listing,
    Reader,
    Retrier,
    Source,
    first_reply,
    listed_version,
)
from aioresilient._sources.clients import Clients
from aioresilient.errors import TransferError, UnavailableError

if TYPE_CHECKING:
    from aioresilient._http.client import Page
    from aioresilient._http.response import Response
    from aioresilient._sources.http.reader import HttpReply

_WORTH_A_HEAD = 2 << 20
"""For a larger file on a Hub, one HEAD finds the signed URL that all its ranges then use."""


class HttpSource(Source):
    random_access = False

    content_disposition = False
    """Name a file as its server suggests."""

    def __init__(self, clients: Clients, credentials: Mapping[str, Mapping[str, str]]) -> None:
        """`credentials` are headers, by the origin that may see them."""
        self._clients = clients
        self._credentials = credentials

    async def list(self, url: str, retrier: Retrier) -> Listing:
        """HTTP has no listings, and the first reply of a download tells the size and version."""
        entry = Entry(path=file_name(url), urls=(url,))
        if self.content_disposition and not self.offline:
            entry = replace(entry, path=await self._suggested_name(entry, retrier) or entry.path)
        return Listing(entry.path, (entry,), single=True)

    async def _suggested_name(self, entry: Entry, retrier: Retrier) -> str | None:
        from aioresilient._sources.http.disposition import suggested_name

        await self.prepare(entry.urls[0])
        reply = await first_reply(self, self.reader(entry.urls[0], entry), retrier)
        headers = cast("HttpReply", reply).response.headers
        return suggested_name(headers.get("content-disposition", ""))

    def reader(self, url: str, entry: Entry) -> Reader:
        from aioresilient._sources.http.reader import HttpReader

        has_ranges = self._clients.parallel and (entry.size or 0) > _WORTH_A_HEAD
        return HttpReader(
            self._clients.http,
            url,
            self._credentials,
            size=entry.size,
            version=listed_version(entry, url),
            has_digest=entry.digest is not None,
            saved_as=entry.path,
            locate=has_ranges and "/resolve/" in url,
        )

    def preconnect(self, url: str, count: int) -> None:
        self._clients.http.preconnect(url, count)

    async def get_api_page(self, url: str, retrier: Retrier, *, limit: int) -> "Page":
        """One reply of a Hub's API, whole. A mirror that is a Hub is asked through this, too."""

        async def request(timeout: float) -> "Page":
            timeout = max(timeout, self.reply_timeout)
            http = self._clients.http
            return await http.get(url, self._credentials, limit=limit, silence=timeout, hub=True)

        await self.prepare(url)
        return await retrier(request, origin_of(url), redact(url))

    async def head(self, url: str, retrier: Retrier) -> "Response | None":
        """One try, up to a redirect off the origin. None if it fails: not all servers have HEAD."""
        from aioresilient._http.address import parse_address

        async def request(timeout: float) -> "Response":
            http, address = self._clients.http, parse_address(url)
            with contextlib.suppress(TransientError, TimeoutError):
                async with asyncio.timeout(timeout):
                    reply = await http.request("HEAD", address, self._credentials, same_origin=True)
                await reply.discard()
                if reply.status < 400 or reply.status == 404:
                    return reply
            raise UnavailableError(f"{redact(url):.200} does not answer HEAD")

        await self.prepare(url)
        with contextlib.suppress(TransferError):
            return await retrier(request, origin_of(url), redact(url))
        return None

    def headers_for(self, url: str) -> Hashable:
        return tuple(self._credentials.get(origin_of(url), {}).items())
