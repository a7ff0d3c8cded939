"""The cookies of one file's requests. They are never stored, nor shared with another file."""

import re
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from aioresilient._http.address import Address
from aioresilient._http.response import Response

if TYPE_CHECKING:
    from http.cookiejar import CookieJar
    from urllib.request import Request


class Cookies:
    """`http.cookiejar` is slow to import, so cookies are parsed only if another request follows."""

    def __init__(self) -> None:
        self._unparsed: list[tuple[Address, str]] = []
        self._jar: CookieJar | None = None

    def store(self, response: Response) -> None:
        if lines := response.headers.get("set-cookie"):
            self._unparsed.append((response.address, lines))

    def header_for(self, address: Address) -> str:
        if self._jar is None:
            if not self._unparsed:
                return ""
            self._jar = _new_jar()
        while self._unparsed:
            _parse_into(self._jar, *self._unparsed.pop(0))
        self._jar.add_cookie_header(request := _as_request(address))
        # Headers are read as Latin-1 and written as UTF-8, but a cookie must return unchanged.
        return request.get_header("Cookie", "").encode("latin-1").decode(errors="surrogateescape")


def _new_jar() -> "CookieJar":
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    # By default, a cookie without a Domain would also go to the host's subdomains.
    host_only = DefaultCookiePolicy.DomainStrictNonDomain
    return CookieJar(DefaultCookiePolicy(strict_ns_domain=host_only))


def _parse_into(jar: "CookieJar", address: Address, lines: str) -> None:
    from email.message import Message

    headers = Message()
    for line in lines.split("\n"):
        headers["Set-Cookie"] = _without_odd_attributes(line, address.origin.host)
    response: Any = SimpleNamespace(info=lambda: headers)
    jar.extract_cookies(response, _as_request(address))


def _without_odd_attributes(line: str, host: str) -> str:
    """`http.cookiejar` loses a cookie to these, and to a quoted path, where curl keeps it."""
    dotless = "" if "." in host else re.escape(host)
    odd = rf"(?i)max-age=(?!-?[0-9]+$).*|domain=\.?({dotless})?"
    cookie, *attributes = line.split(";")
    unquoted = (each.replace('"', "") for each in attributes)
    kept = (each for each in unquoted if not re.fullmatch(odd, each.replace(" ", "")))
    return ";".join([cookie, *kept])


def _as_request(address: Address) -> "Request":
    from urllib.request import Request

    return Request(address.normalized)
