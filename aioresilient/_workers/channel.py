"""Pickled messages over a socket pair. Only a parent and its own child hold its two ends."""

import asyncio
import pickle
import socket
from collections.abc import AsyncIterator
from typing import Self

_LENGTH_BYTES = 8


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._unsent: list[object] = []

    @classmethod
    async def over(cls, sock: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=sock, limit=1 << 24))

    def send(self, message: object) -> None:
        """One turn of the loop makes one write, since each costs a wait for a contended GIL."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(message)

    def _flush(self) -> None:
        messages, self._unsent = self._unsent, []
        if not self._writer.is_closing():
            try:
                data = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
            except Exception:
                self.close()  # Or both ends would wait for these messages for ever.
                raise
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def __aiter__(self) -> AsyncIterator[object]:
        """The other side's messages, until it closes or dies."""
        while True:
            try:
                length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
                data = await self._reader.readexactly(length)
            except (asyncio.IncompleteReadError, OSError):
                return
            for message in pickle.loads(data):
                yield message

    def close(self) -> None:
        self._writer.close()
