"""Idle connections, and those opened in advance. The engine bounds the ones in use."""

import asyncio
from collections import defaultdict
from functools import partial

from aioresilient._http.address import Origin
from aioresilient._http.native.connection import Connection
from aioresilient._http.native.connector import Connector
from aioresilient._http.tls import Trust
from aioresilient.errors import TransferError

IDLE_SECONDS = 5.0
_BETWEEN_REQUESTS = 0.01
_PRECONNECT_SECONDS = 10.0

ConnectTask = asyncio.Task[Connection | None]


class ConnectionPool:
    def __init__(self, max_idle: int, trust: Trust = None) -> None:
        self.connect = Connector(trust).connect
        self._max_idle = max_idle
        self._idle: defaultdict[str, list[Connection]] = defaultdict(list)
        self._expiries: dict[Connection, float] = {}
        """Of all idle connections, oldest first."""
        self._sweeper: asyncio.TimerHandle | None = None
        self._unclaimed: defaultdict[str, list[ConnectTask]] = defaultdict(list)
        self._tasks: set[ConnectTask] = set()
        self._closed = False

    def has_idle(self, origin: Origin) -> bool:
        return bool(self._idle.get(origin.key))

    def take_idle(self, origin: Origin) -> Connection | None:
        """The most recently used, whose congestion window is the widest."""
        if not (idle := self._idle.get(origin.key)):
            return None
        connection = idle.pop()
        del self._expiries[connection]
        connection.stream.unwatch_idle()
        return connection

    def release(self, connection: Connection) -> None:
        if self._closed:
            connection.stream.close()
            return
        loop = asyncio.get_running_loop()
        connection.stream.watch_idle(partial(self._drop, connection))
        self._idle[connection.origin.key].append(connection)
        self._expiries[connection] = loop.time() + IDLE_SECONDS
        if len(self._expiries) > self._max_idle:
            self._drop(next(iter(self._expiries)))
        if self._sweeper is None:
            self._sweeper = loop.call_later(IDLE_SECONDS, self._sweep)

    async def open(self, origin: Origin) -> Connection:
        """A new connection: one that `preconnect` is opening, if there is one."""
        if unclaimed := self._unclaimed.get(origin.key):
            task = unclaimed.pop(0)
            try:
                if connection := await task:
                    return connection
            except asyncio.CancelledError:
                if task.done() and not task.cancelled() and (connection := task.result()):
                    connection.stream.close()
                raise
        return await self.connect(origin)

    def preconnect(self, origin: Origin, count: int) -> None:
        unclaimed = self._unclaimed[origin.key]
        for _ in range(min(count, self._max_idle) - len(self._idle[origin.key]) - len(unclaimed)):
            task = asyncio.create_task(self._preconnect_one(origin, unclaimed))
            unclaimed.append(task)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def close_unused(self, origin: str) -> None:
        """Close the origin's idle connections, but for those that are only between two requests."""
        latest = asyncio.get_running_loop().time() + IDLE_SECONDS - _BETWEEN_REQUESTS
        for connection in [each for each in self._idle[origin] if self._expiries[each] < latest]:
            self._drop(connection)

    def close_idle(self) -> None:
        for tasks in self._unclaimed.values():
            for task in tasks:
                task.cancel()
        for connection in self._expiries:
            connection.stream.close()
        self._unclaimed.clear()
        self._expiries.clear()
        self._idle.clear()
        if self._sweeper is not None:
            self._sweeper.cancel()
            self._sweeper = None

    async def aclose(self) -> None:
        self._closed = True
        self.close_idle()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _preconnect_one(
        self, origin: Origin, unclaimed: list[ConnectTask]
    ) -> Connection | None:
        try:
            async with asyncio.timeout(_PRECONNECT_SECONDS):
                connection = await self.connect(origin)
        except (OSError, TransferError):
            return None  # A request will meet the same failure, and report it.
        finally:
            task = asyncio.current_task()
            claimed = task not in unclaimed
            unclaimed[:] = [other for other in unclaimed if other is not task]
        if claimed:
            return connection
        self.release(connection)
        return None

    def _drop(self, connection: Connection) -> None:
        del self._expiries[connection]
        self._idle[connection.origin.key].remove(connection)
        connection.stream.close()

    def _sweep(self) -> None:
        loop = asyncio.get_running_loop()
        self._sweeper = None
        for connection, expiry in list(self._expiries.items()):
            if expiry > loop.time():
                self._sweeper = loop.call_later(
                    expiry - loop.time() + IDLE_SECONDS / 10, self._sweep
                )
                return
            self._drop(connection)
