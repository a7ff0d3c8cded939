"""Answers to a Basic or Digest challenge, with the URL's login or else one from `.netrc`."""

import re
from collections.abc import Awaitable, Callable

from aioresilient._http.address import Address, Login, basic_authorization
from aioresilient._http.netrc_file import netrc_login
from aioresilient._http.response import Response
from aioresilient._tasks.threads import ThreadPool

Signer = Callable[[str, Address], str]
"""The `Authorization` header for a method and an address."""

# Several challenges are joined by commas. Each starts with its scheme: a word with no "=".
_BASIC = re.compile(r"(?:^|,)\s*basic\b|^$", re.IGNORECASE)
_DIGEST = re.compile(r"(?:^|,)\s*(digest\s.*?)(?=,\s*[\w-]+(?:\s+[^\s=]|$)|$)", re.IGNORECASE)
_threads = ThreadPool("auth", 2)


class Authenticator:
    """Remembers the answers that were accepted, so that an origin need not challenge each file."""

    def __init__(self) -> None:
        self._accepted: dict[tuple[str, Login | None], Signer] = {}

    def accepted(self, address: Address) -> Signer | None:
        return self._accepted.get((address.origin.key, address.login))

    async def answer(
        self,
        response: Response,
        send: Callable[[Signer | None], Awaitable[Response]],
        first: Address,
    ) -> Response:
        """Ask again after a 401, if there is a login for it. `first` is what redirected there."""
        address = response.address
        key = address.origin.key, address.login
        self._accepted.pop(key, None)
        await response.discard()
        signer = await _answer(response.headers.get("www-authenticate", ""), address, first)
        if signer is None:
            return response
        response = await send(signer)
        if response.status != 401:
            self._accepted[key] = signer
        return response


async def _answer(challenge: str, address: Address, first: Address) -> Signer | None:
    """A 401 without a `WWW-Authenticate` header is taken to ask for Basic."""
    basic, digest = _BASIC.search(challenge), _DIGEST.search(challenge)
    if not (basic or digest) or (first.origin.secure and not address.origin.secure):
        return None
    host = address.origin.host
    login = address.login or await _threads.run(netrc_login, host, host == first.origin.host)
    if login is None:
        return None
    if digest and not basic:
        return await _threads.run(_digest_signer, login, digest[1], address)
    if address.login:  # It was sent unasked, and has been refused.
        return None
    return lambda method, address: basic_authorization(login)


def _digest_signer(login: Login, challenge: str, address: Address) -> Signer | None:
    import httpx2

    auth = httpx2.DigestAuth(*login)

    def sign(method: str, address: Address) -> str:
        request = next(auth.auth_flow(httpx2.Request(method, address.normalized)))
        return request.headers["Authorization"]

    flow = auth.auth_flow(httpx2.Request("GET", address.normalized))
    headers = {"WWW-Authenticate": challenge}
    try:
        flow.send(httpx2.Response(401, headers=headers, request=next(flow)))
    except (httpx2.ProtocolError, KeyError, NotImplementedError, ValueError):
        return None  # Malformed, or with an algorithm that httpx2 lacks.
    return sign
