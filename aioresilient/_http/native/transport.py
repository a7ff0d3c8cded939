"""Sends each request on an idle connection, or else on a new one."""

from collections.abc import Awaitable, Mapping

from aioresilient._http.address import Address, Origin
from aioresilient._http.native.backlog import BacklogWatch
from aioresilient._http.native.connection import Connection
from aioresilient._http.native.pool import ConnectionPool
from aioresilient._http.native.stream import describe
from aioresilient._http.response import Response, transient_error
from aioresilient._http.tls import Trust
from aioresilient._http.transport import RequestBody
from aioresilient._model.failures import TransientError


class NativeTransport:
    def __init__(self, max_idle: int, trust: Trust = None) -> None:
        self._pool = ConnectionPool(max_idle, trust)
        self._backlog = BacklogWatch(self._pool.close_unused)
        self._connected: set[str] = set()

    def has_connected(self, origin: str) -> bool:
        return origin in self._connected

    async def send(
        self,
        method: str,
        address: Address,
        headers: Mapping[str, str],
        body: RequestBody | None = None,
    ) -> Response:
        origin, pool = address.origin, self._pool

        def send_on(connection: Connection) -> Awaitable[Response]:
            self._connected.add(origin.key)
            return connection.send(method, address, headers, pool.release, body)

        try:
            if idle := pool.take_idle(origin):
                try:
                    if idle.replied:
                        return await send_on(idle)
                    with self._backlog.first_request(origin.key):  # It was opened in advance.
                        return await send_on(idle)
                except OSError:
                    # If the server closed it while it was idle, that is no failure of this request.
                    if idle.replied:
                        raise
            with self._backlog.first_request(origin.key):
                return await send_on(await (pool.connect(origin) if idle else pool.open(origin)))
        except TransientError:
            raise
        except OSError as error:
            raise transient_error(address, describe(error)) from None

    def has_idle(self, origin: Origin) -> bool:
        return self._pool.has_idle(origin)

    def preconnect(self, origin: Origin, count: int) -> None:
        self._pool.preconnect(origin, count)

    def close_idle(self) -> None:
        self._pool.close_idle()

    async def aclose(self) -> None:
        await self._pool.aclose()
