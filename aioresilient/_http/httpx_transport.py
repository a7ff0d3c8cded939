"""Requests through an httpx2 transport: the user's own, or one for an HTTPS or SOCKS proxy."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Mapping

import httpx2

from aioresilient._http.address import Address, Origin
from aioresilient._http.proxies import refused_by_proxy, unusable_proxy
from aioresilient._http.response import (
    READ_BATCH_SECONDS,
    Response,
    has_body,
    header_map,
    transient_error,
)
from aioresilient._http.tls import Trust, chosen_trust, make_context, permanent_tls_error
from aioresilient._http.transport import RequestBody
from aioresilient._model.urls import origin_of, scheme_of
from aioresilient._retry.chain import causes
from aioresilient._retry.classify import is_transient

_READ_AHEAD = 2
_CLOSE_SECONDS = 2.0
_SOCKS_LOGIN = re.compile("Invalid username/password|^Requested .* from proxy server")

Chunks = asyncio.Queue[bytes | Exception]
"""A body; the empty chunk ends it."""


class HttpxTransport:
    """Each exchange has a task of its own, cancelled once at most: twice leaks a pool slot."""

    def __init__(self, transport: httpx2.AsyncBaseTransport, proxy: str | None = None) -> None:
        self._proxy = proxy
        self._transport = transport
        self._tasks: set[asyncio.Task[None]] = set()
        self._connected: set[str] = set()

    @classmethod
    def for_proxy(cls, proxy: str, trust: Trust = None) -> "HttpxTransport":
        context = make_context(trust or chosen_trust())
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64)
        try:
            secure = proxy.lower().startswith("https:")
            via = httpx2.Proxy(proxy, ssl_context=context if secure else None)
            transport = httpx2.AsyncHTTPTransport(verify=context, proxy=via, limits=limits)
            return cls(transport, origin_of(proxy))
        except (ImportError, ValueError, httpx2.InvalidURL):
            raise unusable_proxy(proxy) from None

    async def send(
        self,
        method: str,
        address: Address,
        headers: Mapping[str, str],
        body: RequestBody | None = None,
    ) -> Response:
        head: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        request = _request(method, address, headers, body)
        task = asyncio.create_task(self._exchange(request, address, head))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            return await head
        except asyncio.CancelledError:
            _cancel_once(task)
            raise

    def has_connected(self, origin: str) -> bool:
        return origin in self._connected

    def preconnect(self, origin: Origin, count: int) -> None:
        """httpx2 connects only for a request."""

    def close_idle(self) -> None:
        """httpx2 expires its idle connections itself."""

    async def aclose(self) -> None:
        for task in self._tasks:
            _cancel_once(task)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
        await self._transport.aclose()

    async def _exchange(
        self, request: httpx2.Request, address: Address, head: asyncio.Future[Response]
    ) -> None:
        chunks: Chunks = asyncio.Queue(_READ_AHEAD)

        async def trace(event: str, info: object) -> None:
            if event.endswith("send_request_headers.complete"):
                self._connected.add(address.origin.key)

        try:
            request.extensions["trace"] = trace
            reply = await self._transport.handle_async_request(request)
            try:
                head.set_result(_HttpxResponse(request.method, address, reply, chunks))
                assert isinstance(reply.stream, httpx2.AsyncByteStream)
                async for chunk in reply.stream:
                    if chunk:
                        await chunks.put(chunk)
            finally:
                await reply.aclose()
        except Exception as error:
            if not head.done():
                head.set_exception(_translate(error, address, self._proxy))
            elif not head.cancelled():
                await chunks.put(_network_error(error, address, self._proxy))
        else:
            await chunks.put(b"")


class _HttpxResponse(Response):
    def __init__(
        self, method: str, address: Address, reply: httpx2.Response, chunks: Chunks
    ) -> None:
        super().__init__(address, reply.status_code, header_map(reply.headers.raw))
        self._task = asyncio.current_task()
        self._chunks = chunks
        self._pending = memoryview(b"")
        self._received = 0
        self._expected = self.length if has_body(method, self.status) else 0
        self._end: bytes | Exception | None = None

    async def readinto(self, buffer: memoryview) -> int:
        try:
            return await self._fill(buffer)
        except asyncio.CancelledError:
            self.close()
            raise

    async def _fill(self, buffer: memoryview) -> int:
        filled = 0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as timer:
                while filled < len(buffer) and (self._pending or await self._next()):
                    if not filled:
                        timer.reschedule(asyncio.get_running_loop().time() + READ_BATCH_SECONDS)
                    count = min(len(buffer) - filled, len(self._pending))
                    buffer[filled : filled + count] = self._pending[:count]
                    self._pending = self._pending[count:]
                    filled += count
                if not self._pending and self._received == self._expected:
                    await self._next()  # The transport keeps a connection only at the very end.
        if not filled and isinstance(self._end, Exception):
            raise self._end
        return filled

    async def _next(self) -> bool:
        if self._end is None:
            chunk = await self._chunks.get()
            if chunk and isinstance(chunk, bytes):
                self._pending = memoryview(chunk)
                self._received += len(chunk)
                return True
            short = not chunk and self._received < (self._expected or 0)
            self._end = transient_error(self.address, "the reply was cut short") if short else chunk
        return False

    def close(self) -> None:
        self._pending, self._end = (
            memoryview(b""),
            transient_error(self.address, "the reply was closed"),
        )
        if self._task is not None:
            _cancel_once(self._task)


def _cancel_once(task: asyncio.Task[None]) -> None:
    if not task.cancelling():
        task.cancel()


async def _content(body: RequestBody) -> AsyncIterator[bytes]:
    async with contextlib.aclosing(body.chunks()) as chunks:
        async for chunk in chunks:
            yield bytes(chunk)
            body.note_sent(len(chunk))


def _request(
    method: str, address: Address, headers: Mapping[str, str], body: RequestBody | None
) -> httpx2.Request:
    fields = [
        (name.encode(), value.encode(errors="surrogateescape")) for name, value in headers.items()
    ]
    request = httpx2.Request(
        method, address.normalized, headers=fields, content=_content(body) if body else None
    )
    if request.url.raw_path != address.target.encode():  # Normalising would void a signature.
        request.extensions["target"] = address.target.encode()
    return request


def _translate(error: Exception, address: Address, proxy: str | None) -> Exception:
    """A failure to get a response, as one of our errors."""
    peer = address.origin.key
    if proxy is not None and scheme_of(proxy) == "https":  # httpx2 does not say whose TLS failed.
        peer = f"the proxy {proxy}" + (f" or {peer}" if address.origin.secure else "")
    for link in causes(error):
        if permanent := permanent_tls_error(link, peer):
            return permanent
    if isinstance(error, httpx2.ProxyError) and str(error)[:3] in ("403", "407"):
        return refused_by_proxy(address.origin, int(str(error)[:3]))
    if isinstance(error, httpx2.ProxyError) and _SOCKS_LOGIN.search(str(error)):
        return refused_by_proxy(address.origin, 407)
    return _network_error(error, address, proxy)


def _network_error(error: Exception, address: Address, proxy: str | None) -> Exception:
    """Its own text is left out, since it may quote the URL."""
    if isinstance(error, httpx2.TransportError | OSError) or is_transient(error):
        route = f"the connection through the proxy {proxy}" if proxy else "the transport"
        return transient_error(address, f"{route} failed with {type(error).__name__}")
    return error
