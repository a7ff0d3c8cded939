"""Requests over shared connections, with redirects followed and credentials kept at home."""

import asyncio
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from aioresilient._http.address import Address, parse_address, redirected
from aioresilient._http.decode import Decoded, encoding_of
from aioresilient._http.pool import ConnectionPool
from aioresilient._http.proxies import proxy_for
from aioresilient._http.response import Body, Response, transient_error
from aioresilient._http.status import refusal
from aioresilient._http.stream import describe
from aioresilient._model.failures import TransientError
from aioresilient._model.limits import MAX_REDIRECTS
from aioresilient._model.paths import quoted
from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import redact, scheme_of
from aioresilient.errors import ManifestError, UnavailableError

if TYPE_CHECKING:
    from aioresilient._http.adapter import Adapter

Credentials = Mapping[str, Mapping[str, str]]
"""Headers, by the `origin_of` that may see them."""

_REDIRECTS = (301, 302, 303, 307, 308)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NOT_HEADER_VALUE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_OWN_HEADERS = ("Accept-Encoding", "Content-Length", "Range", "Transfer-Encoding", "Upgrade")
_PAGE_PIECE = 128 << 10


class Page(NamedTuple):
    body: bytes
    headers: Mapping[str, str]
    """By lower-case name."""
    url: str
    """After redirects."""


class HttpClient:
    """Belongs to the loop that first uses it. Nothing is opened before that."""

    def __init__(
        self,
        *,
        max_idle: int,
        transport: Callable[[], Any] | None = None,
        transient_statuses: frozenset[int] = frozenset(),
        spare: Callable[[], int] = lambda: 0,
    ) -> None:
        self.spare = spare
        """How many more connections its user could put to work now."""
        self.transient_statuses = transient_statuses
        self._pool = ConnectionPool(max_idle)
        self._transport = transport
        self._adapters: dict[str | None, Adapter] = {}
        self._answered: set[str] = set()

    async def get(
        self, url: str, credentials: Credentials, *, limit: int, silence: float, hub: bool = False
    ) -> Page:
        """Read a whole reply of at most `limit` bytes, which may pause for `silence` seconds."""
        address, loop = parse_address(url), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(silence) as timer:

                def heard() -> None:
                    if not timer.expired():
                        timer.reschedule(loop.time() + silence)

                response = await self.request("GET", address, credentials, on_head=heard)
                if response.status in (200, 203):
                    body = await _read_all(response, url, limit, heard)
                    if hub and response.length is None and _is_unfinished_json(body):
                        raise transient_error(address, "the reply was cut short")
                    return Page(body, response.headers, response.address.url)
        except TimeoutError:
            raise transient_error(address, f"nothing came for {silence:g} s") from None
        raise await refusal(response, url, self.transient_statuses, hub=hub)

    async def request(
        self,
        method: str,
        address: Address,
        credentials: Credentials,
        span: ByteRange | None = None,
        *,
        stay: bool = False,
        on_head: Callable[[], None] | None = None,
    ) -> Response:
        """Follow redirects; with `stay`, only up to one that leaves the origin."""
        first = address
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._exchange(method, address, _headers(address, credentials, span))
            self._answered.add(address.origin.key)
            if on_head is not None:
                on_head()
            if not is_redirect(response):
                return response
            await response.discard()
            address = redirected(address, response.headers["location"])
            if stay and address.origin.key != first.origin.key:
                return response
        raise UnavailableError(
            f"{redact(first.url):.200} redirects more than {MAX_REDIRECTS} times; check the URL"
        )

    def has_answered(self, origin: str) -> bool:
        return origin in self._answered

    def preconnect(self, url: str, count: int) -> None:
        """In the background, have up to `count` connections idle or on their way."""
        try:
            origin = parse_address(url).origin
        except ManifestError:
            return
        if self._transport is None and _is_plain(proxy := proxy_for(origin)):
            self._pool.preconnect(origin, proxy, count)

    def close_idle(self) -> None:
        self._pool.close_idle()

    async def aclose(self) -> None:
        await self._pool.aclose()
        while self._adapters:
            await self._adapters.popitem()[1].aclose()

    async def _exchange(self, method: str, address: Address, headers: dict[str, str]) -> Response:
        origin, pool = address.origin, self._pool
        if self._transport is not None:
            return await self._adapter(None).ask(method, address, headers)
        try:
            if (connection := pool.take(origin)) is None:
                if not _is_plain(proxy := proxy_for(origin)):
                    return await self._adapter(proxy).ask(method, address, headers)
                connection = await pool.open(origin, proxy)
            try:
                return await connection.ask(method, address, headers, pool.keep)
            except OSError:
                if connection.heard or not connection.rested:
                    raise
            # The server dropped it while it was idle, which says nothing about the server.
            connection = await pool.connect(origin, proxy_for(origin))
            return await connection.ask(method, address, headers, pool.keep)
        except TransientError:
            raise
        except OSError as error:
            raise transient_error(address, describe(error)) from None

    def _adapter(self, proxy: str | None) -> "Adapter":
        if proxy not in self._adapters:
            from aioresilient._http.adapter import Adapter  # httpx2 is slow to import.

            make = self._transport
            self._adapters[proxy] = Adapter(make()) if make else Adapter.through(proxy or "")
        return self._adapters[proxy]


def is_redirect(response: Response) -> bool:
    return response.status in _REDIRECTS and "location" in response.headers


def _is_unfinished_json(body: bytes) -> bool:
    """Nothing else shows the cut of a reply that ends with its connection."""
    first, last = body[:1], body.rstrip()[-1:]
    return not first or last != {b"[": b"]", b"{": b"}"}.get(first, last)


def _is_plain(proxy: str | None) -> bool:
    return proxy is None or scheme_of(proxy) == "http"


def _headers(address: Address, credentials: Credentials, span: ByteRange | None) -> dict[str, str]:
    headers = {
        "Host": address.origin.authority,
        "User-Agent": "aioresilient",
        "Accept": "*/*",
        "Accept-Encoding": "identity",
    }
    for name, value in credentials.get(address.origin.key, {}).items():
        value = value.strip()
        if not _HEADER_NAME.fullmatch(name) or _NOT_HEADER_VALUE.search(value):
            # Up to a colon only, in case a whole "Name: secret" was given as the name.
            raise ManifestError(
                f"the header {quoted(name.partition(':')[0], 40)} holds a line break or another "
                "character that HTTP forbids; remove it"
            )
        if (name := name.title()) not in _OWN_HEADERS:
            headers[name] = value
    if address.authorization:
        headers["Authorization"] = address.authorization
    if span is not None:
        headers["Range"] = f"bytes={span[0]}-{span[1] - 1}"
    return headers


async def _read_all(response: Response, url: str, limit: int, heard: Callable[[], None]) -> bytes:
    content, buffer = bytearray(), memoryview(bytearray(_PAGE_PIECE))
    try:
        body: Body = Decoded(response) if encoding_of(response) else response
        while max(len(content), response.length or 0) <= limit:
            if not (count := await body.readinto(buffer)):
                return bytes(content)
            content += buffer[:count]
            heard()
    finally:
        response.close()
    size = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit} bytes"
    raise ManifestError(f"{redact(url):.200} is larger than the limit of {size}; check the URL")
