"""What the client needs from whatever carries its requests."""

from collections.abc import AsyncGenerator, Mapping
from typing import Protocol

from aioresilient._http.address import Address, Origin
from aioresilient._http.response import Response


class RequestBody(Protocol):
    """Its length is in the request's headers."""

    def chunks(self) -> AsyncGenerator[memoryview, None]:
        """All of it, anew at each call. A chunk is valid until the next is asked for."""

    def note_sent(self, count: int) -> None:
        """The network has taken so many more bytes."""


class Transport(Protocol):
    """Knows nothing of redirects, credentials or what a status means."""

    async def send(
        self,
        method: str,
        address: Address,
        headers: Mapping[str, str],
        body: RequestBody | None = None,
    ) -> Response:
        """Make one request, and return when the response's head has arrived.

        Raises `TransientError` if another try may work, and else a `TransferError`.
        """

    def has_connected(self, origin: str) -> bool:
        """Whether a request has ever been sent to `origin`, answered or not."""

    def preconnect(self, origin: Origin, count: int) -> None:
        """A hint that `count` requests to `origin` will follow."""

    def close_idle(self) -> None:
        """A hint that no request will follow soon."""

    async def aclose(self) -> None: ...
