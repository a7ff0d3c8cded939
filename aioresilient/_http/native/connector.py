"""Opening a connection: DNS, TCP to the fastest address, the proxy's tunnel, then TLS."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from aioresilient._http.address import Address, Origin, basic_authorization, parse_address
from aioresilient._http.native.connection import Connection
from aioresilient._http.native.stream import SocketStream, describe
from aioresilient._http.proxies import proxy_for, refused_by_proxy, unusable_proxy
from aioresilient._http.tls import Trust, chosen_trust, make_context, permanent_tls_error
from aioresilient._retry.classify import TRANSIENT_STATUSES
from aioresilient._tasks.threads import ThreadPool
from aioresilient.errors import ManifestError

T = TypeVar("T")
AddressInfo = tuple[Any, Any, int, str, Any]

_LOOKUP_TTL = 10.0
"""Seconds for which a lookup, finished or not, serves other connections too."""
_RACE_DELAY = 0.25
"""The head start of each address over the next, as in RFC 8305."""
_threads = ThreadPool("connect", 16)


class Connector:
    def __init__(self, trust: Trust = None) -> None:
        self._trust = trust
        self._lookups: dict[Hashable, tuple[float, asyncio.Future[Any]]] = {}

    async def connect(self, origin: Origin) -> Connection:
        """Raises `OSError` for a transient failure, and else a `TransferError`."""
        proxy_url = proxy_for(origin)
        proxy = None if proxy_url is None else _parse_proxy(proxy_url)
        trust = self._trust or chosen_trust()
        # Started first, so that the authorities load while TCP connects.
        context = self._cached(make_context, trust) if origin.secure else None
        try:
            stream = SocketStream(
                await self._open_socket(origin if proxy is None else proxy.origin)
            )
        except OSError as error:
            if proxy is None:
                raise
            raise ConnectionError(f"the proxy {proxy.origin.key}: {describe(error)}") from None
        if context is None:
            return Connection(stream, origin, proxy)
        try:
            if proxy is not None:
                await _tunnel(stream, origin, proxy)
            await stream.start_tls(await asyncio.shield(context), origin.host)
        except BaseException as error:
            stream.close()
            if permanent := permanent_tls_error(error, origin.key):
                raise permanent from error
            raise
        return Connection(stream, origin)

    async def _open_socket(self, origin: Origin) -> socket.socket:
        found = _ip_literal(origin) or await asyncio.shield(self._cached(_look_up, origin))
        sock = await (_connect(found[0]) if len(found) == 1 else _race(found))
        with contextlib.suppress(OSError):  # macOS refuses once the peer has reset.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _cached(self, function: Callable[[Any], T], argument: Hashable) -> asyncio.Future[T]:
        """A blocking lookup. It changes nothing, so a cancel need not wait for its thread."""
        now, key = asyncio.get_running_loop().time(), (function, argument)
        self._lookups = {
            known: (until, future)
            for known, (until, future) in self._lookups.items()
            if until > now and not (future.done() and future.exception())
        }
        if key not in self._lookups:
            self._lookups[key] = now + _LOOKUP_TTL, _threads.start(function, argument).future
        return self._lookups[key][1]


def _parse_proxy(url: str) -> Address:
    try:
        return parse_address(url)
    except ManifestError:
        raise unusable_proxy(url) from None


def _ip_literal(origin: Origin) -> list[AddressInfo]:
    family = socket.AF_INET6 if ":" in origin.host else socket.AF_INET
    try:
        socket.inet_pton(family, origin.host)
    except OSError:
        return []
    return [(family, socket.SOCK_STREAM, 0, "", (origin.host, origin.port))]


def _look_up(origin: Origin) -> list[AddressInfo]:
    # As bytes, since text would go through the `idna` codec, which is slow to import.
    return list(socket.getaddrinfo(origin.host.encode(), origin.port, type=socket.SOCK_STREAM))


async def _connect(info: AddressInfo) -> socket.socket:
    sock = socket.socket(*info[:3])
    try:
        sock.setblocking(False)
        await asyncio.get_running_loop().sock_connect(sock, info[4])
    except BaseException:
        sock.close()
        raise
    return sock


async def _race(found: list[AddressInfo]) -> socket.socket:
    from aiohappyeyeballs import start_connection

    return await start_connection(found, happy_eyeballs_delay=_RACE_DELAY)


async def _tunnel(stream: SocketStream, origin: Origin, proxy: Address) -> None:
    host = f"[{origin.host}]" if ":" in origin.host else origin.host
    headers = {"Host": f"{host}:{origin.port}"}
    if proxy.login:
        headers["Proxy-Authorization"] = basic_authorization(proxy.login)
    address = proxy._replace(target=headers["Host"])
    response = await Connection(stream, origin).send("CONNECT", address, headers, lambda _: None)
    if response.status in TRANSIENT_STATUSES:
        raise ConnectionError(f"the proxy {proxy.origin.key} answered HTTP {response.status}")
    if response.status >= 300:
        raise refused_by_proxy(origin, response.status)
