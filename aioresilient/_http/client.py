"""Requests over shared connections. Redirects are followed; credentials stay with their origin."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from aioresilient._http.address import Address, Origin, parse_address, redirected
from aioresilient._http.auth import Authenticator, Signer
from aioresilient._http.cookies import Cookies
from aioresilient._http.decode import Decoded, encoding_of
from aioresilient._http.headers import Credentials as Credentials
from aioresilient._http.headers import request_headers
from aioresilient._http.native.transport import NativeTransport
from aioresilient._http.proxies import proxy_for
from aioresilient._http.response import Body, Response, transient_error
from aioresilient._http.status import SUCCESS, refusal
from aioresilient._http.tls import HandshakeError, Trust
from aioresilient._http.transport import RequestBody, Transport
from aioresilient._model.limits import MAX_REDIRECTS
from aioresilient._model.paths import printable
from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import redact, scheme_of
from aioresilient.errors import ManifestError, TransferError, UnavailableError

_REDIRECTS = (300, 301, 302, 303, 307, 308)
_READ_SIZE = 128 << 10
_BYTES_PER_CONNECTION = 4 << 20
_MOST_IN_ADVANCE = 64
_MOST_WARNINGS = 20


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
        spare: Callable[[], int] = lambda: _MOST_IN_ADVANCE,
        trust: Trust = None,
    ) -> None:
        """`spare` says how many more connections the engine could use now.

        `trust` replaces the authorities that the environment chooses.
        """
        self._trust = trust
        self._spare = spare
        self.transient_statuses = transient_statuses
        self._native = NativeTransport(max_idle, trust)
        self._make_user_transport = transport
        self._httpx: dict[str | None, Transport] = {}
        """By proxy URL. The user's own is under None."""
        self._authenticator = Authenticator()
        self._answered: set[str] = set()
        self._warned_of: set[str] = set()

    async def get(
        self,
        url: str,
        credentials: Credentials,
        *,
        limit: int,
        silence: float,
        hub: bool = False,
        span: ByteRange | None = None,
    ) -> Page:
        """Read a whole reply of at most `limit` bytes, which may pause for `silence` seconds."""
        address, loop = parse_address(url), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(silence) as timer:

                def reset_timer(_: object = None) -> None:
                    if not timer.expired():
                        timer.reschedule(loop.time() + silence)

                response = await self.request(
                    "GET", address, credentials, span, on_response=reset_timer
                )
                if response.status in SUCCESS and (span or response.status != 206):
                    body = await _read_all(response, url, limit, reset_timer)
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
        same_origin: bool = False,
        cookies: Cookies | None = None,
        on_response: Callable[[Response], None] | None = None,
    ) -> Response:
        """Follow redirects; with `same_origin`, only up to one that leaves the origin.

        `on_response` sees every response, redirects included.
        """
        first, cookies = address, cookies or Cookies()

        async def send(signer: Signer | None) -> Response:
            headers = dict(base_headers)
            if signer is not None:
                headers["Authorization"] = signer(method, address)
            if cookie := cookies.header_for(address):
                headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), cookie)))
            origin = address.origin
            try:
                response = await self._transport_for(origin).send(method, address, headers)
            except HandshakeError as error:
                if origin.key not in self._answered:
                    raise
                # It has worked before, so this may be one bad server behind a load balancer.
                raise transient_error(address, "the TLS handshake failed") from error
            self._answered.add(origin.key)
            cookies.store(response)
            if "x-hf-warning" in response.headers:
                self._show_warning(response)
            if on_response is not None:
                on_response(response)
            return response

        for _ in range(MAX_REDIRECTS + 1):
            base_headers = request_headers(address, credentials, span)
            may_log_in = address.login or "Authorization" not in base_headers
            response = await send(self._authenticator.accepted(address) if may_log_in else None)
            if response.status == 401 and may_log_in:
                response = await self._authenticator.answer(response, send, first)
            if not is_redirect(response):
                return response
            await response.discard()
            address = redirected(address, response.headers["location"])
            if same_origin and not address.origin.inherits_from(first.origin):
                return response
        raise UnavailableError(
            f"{redact(first.url):.200} redirects more than {MAX_REDIRECTS} times; check the URL"
        )

    async def send(
        self, method: str, address: Address, headers: Mapping[str, str], body: RequestBody | None
    ) -> Response:
        """One request with just these headers, as a signature needs. No redirect is followed."""
        return await self._transport_for(address.origin).send(method, address, headers, body)

    def is_reachable(self, origin: str) -> bool:
        """Whether it has ever accepted a connection."""
        transports = (self._native, *self._httpx.values())
        return origin in self._answered or any(each.has_connected(origin) for each in transports)

    def preconnect(self, url: str, count: int) -> None:
        """In the background, have up to `count` connections idle or on their way."""
        with contextlib.suppress(TransferError):  # A request will report it.
            origin = parse_address(url).origin
            self._transport_for(origin).preconnect(origin, min(count, self._spare()))

    def preconnect_for_ranges(self, url: str, size: int) -> None:
        """So that the ranges of a file of this size need not wait for their connections."""
        self.preconnect(url, min(size // _BYTES_PER_CONNECTION, _MOST_IN_ADVANCE))

    def close_idle(self) -> None:
        for transport in (self._native, *self._httpx.values()):
            transport.close_idle()

    async def aclose(self) -> None:
        await self._native.aclose()
        while self._httpx:
            await self._httpx.popitem()[1].aclose()

    def _show_warning(self, response: Response) -> None:
        """The Hub sends `topic; message` with many replies, and each topic is shown once."""
        topic, _, message = response.headers["x-hf-warning"].partition(";")
        if topic not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(topic)
            text = printable((message or topic).strip()[:500])
            logging.getLogger("aioresilient").warning(
                "%s says: %s", response.address.origin.key, text
            )

    def _transport_for(self, origin: Origin) -> Transport:
        """Our own, unless the user gave one or the proxy is an HTTPS or SOCKS proxy."""
        if self._native.has_idle(origin):  # Reading the proxy variables is a tenth of a request.
            return self._native
        make = self._make_user_transport
        proxy = None if make else proxy_for(origin)
        if not make and (proxy is None or scheme_of(proxy) == "http"):
            return self._native
        if proxy not in self._httpx:
            from aioresilient._http.httpx_transport import HttpxTransport  # Slow to import.

            self._httpx[proxy] = (
                HttpxTransport(make())
                if make
                else HttpxTransport.for_proxy(proxy or "", self._trust)
            )
        return self._httpx[proxy]


def is_redirect(response: Response) -> bool:
    return response.status in _REDIRECTS and "location" in response.headers


def _is_unfinished_json(body: bytes) -> bool:
    """Nothing else shows the cut of a reply that ends with its connection."""
    first, last = body[:1], body.rstrip()[-1:]
    return not first or last != {b"[": b"]", b"{": b"}"}.get(first, last)


async def _read_all(response: Response, url: str, limit: int, on_data: Callable[[], None]) -> bytes:
    content, buffer = bytearray(), memoryview(bytearray(_READ_SIZE))
    try:
        body: Body = Decoded(response) if encoding_of(response) else response
        while max(len(content), response.length or 0) <= limit:
            if not (count := await body.readinto(buffer)):
                return bytes(content)
            content += buffer[:count]
            on_data()
    finally:
        response.close()
    size = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit} bytes"
    raise ManifestError(f"{redact(url):.200} is larger than the limit of {size}; check the URL")
