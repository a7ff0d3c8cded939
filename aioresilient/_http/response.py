"""What comes back from a request, whichever transport carried it."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol

from aioresilient._http.address import Address
from aioresilient._model.failures import TransientError
from aioresilient._model.urls import redact

READ_BATCH_SECONDS = 0.1
"""Seconds for which a read that has some bytes waits for more, to wake its caller less often."""
_SMALL_BODY = 16 << 10
_SMALL_BODY_WAIT = 0.5


class Body(Protocol):
    async def readinto(self, buffer: memoryview) -> int:
        """Fill `buffer`, waiting `READ_BATCH_SECONDS` at most after the first byte; 0 at the end.

        If the stream breaks, the bytes before the break come first, and the next call raises.
        """

    def close(self) -> None: ...


class Response(ABC):
    """A head, and its body as it was sent: still compressed, if it was."""

    __slots__ = ("_discarded", "address", "headers", "length", "status")

    def __init__(self, address: Address, status: int, headers: dict[str, str]) -> None:
        self._discarded = bytearray()
        self.address = address
        self.status = status
        self.headers = headers
        """By lower-case name."""
        length = "" if "transfer-encoding" in headers else headers.get("content-length", "")
        self.length = int(length) if length.isdecimal() and len(length) < 20 else None

    @abstractmethod
    async def readinto(self, buffer: memoryview) -> int:
        """As `Body.readinto`."""

    @abstractmethod
    def close(self) -> None:
        """Keep the connection if the body has all come, else abort it."""

    async def discard(self) -> bytes:
        """Close. A small body that comes quickly is read first, so the connection is reusable.

        Returns what was read, also when it is called again.
        """
        body = self._discarded
        try:
            with contextlib.suppress(TransientError, TimeoutError):
                async with asyncio.timeout(_SMALL_BODY_WAIT):
                    await read_up_to(self, _SMALL_BODY, body)
        finally:
            self.close()
        return bytes(body)


def has_body(method: str, status: int) -> bool:
    """If not, any `Content-Length` tells what a GET would have brought."""
    return method not in ("HEAD", "CONNECT") and status not in (204, 304)


async def read_up_to(body: Body, limit: int, into: bytearray) -> None:
    buffer = memoryview(bytearray(limit))
    while len(into) < limit and (count := await body.readinto(buffer[: limit - len(into)])):
        into += buffer[:count]


def header_map(fields: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.strip().decode("latin-1")
        known = headers.setdefault(name, value)
        if known != value and name != "location":
            separator = "\n" if name == "set-cookie" else ", "  # A cookie's date has a comma.
            headers[name] = f"{known}{separator}{value}"
    return headers


def transient_error(address: Address, what: str) -> TransientError:
    return TransientError(f"{redact(address.url):.200}: {what}")
