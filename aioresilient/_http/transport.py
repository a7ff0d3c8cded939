"""What the client needs from whatever carries its requests."""

from collections.abc import Mapping
from typing import Protocol

from aioresilient._http.address import Address, Origin
from aioresilient._http.response import Response


class Transport(Protocol):
    """Knows nothing of redirects, credentials or what a status means."""

    async def send(self, method: str, address: Address, headers: Mapping[str, str]) -> Response:
        """Make one request, and return when the response's head has arrived.

        Raises `TransientError` if another try may work, and else a `TransferError`.
        """

    def preconnect(self, origin: Origin, count: int) -> None:
        """A hint that `count` requests to `origin` will follow."""

    def close_idle(self) -> None:
        """A hint that no request will follow soon."""

    async def aclose(self) -> None: ...
