"""A URL parsed for a request. Existing escapes are left as they are, since it may be signed."""

import re
from base64 import b64encode
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin

from aioresilient._model.urls import HTTP_SCHEMES, check_place, origin_of, redact, scheme_of
from aioresilient.errors import ManifestError, UnavailableError

_URL = re.compile(r"([^:/]*://)(?:([^/?#]*)@)?([^/?#]*)([^#]*)")
_NEEDS_ESCAPE = re.compile(r"[^!-~]+")


class Origin(NamedTuple):
    key: str
    """As `origin_of` spells it."""
    secure: bool
    host: str
    """In ASCII, without brackets."""
    port: int
    authority: str
    """The value of the `Host` header."""


class Address(NamedTuple):
    url: str
    origin: Origin
    target: str
    """The path and query."""
    authorization: str | None
    """From `user:password@`."""


def parse_address(url: str) -> Address:
    match = _URL.match(url)
    if match is None:
        raise _not_http(url)
    scheme, user, host, target = match.groups()
    try:
        origin = _parse_origin(scheme + host)
        target = _escape(target, "utf-8")
        authorization = _basic(user) if user else None
    except (ManifestError, UnicodeError):
        raise _not_http(url) from None
    return Address(url, origin, target if target[:1] == "/" else f"/{target}", authorization)


def redirected(address: Address, location: str) -> Address:
    """Where a `Location` header, decoded as Latin-1, points."""
    location = _escape(location, "latin-1")
    try:
        if location.startswith("/") and not location.startswith("//"):
            location = address.origin.key + location
        elif not scheme_of(location):
            location = urljoin(address.origin.key + address.target, location)
        new = parse_address(location)
    except (ManifestError, ValueError):
        raise UnavailableError(
            f"{redact(address.url):.200} redirects to something that is not an http(s) URL; "
            "check the URL"
        ) from None
    if new.authorization is None and new.origin.key == address.origin.key:
        return new._replace(authorization=address.authorization)
    return new


@lru_cache(maxsize=256)
def _parse_origin(url: str) -> Origin:
    check_place(url)
    key = origin_of(url)
    scheme, _, authority = key.partition("://")
    if scheme not in HTTP_SCHEMES:
        raise _not_http(url)
    if authority.startswith("["):
        host, _, port = authority[1:].partition("]")
        host, port, name = unquote(host), port[1:], f"[{host.partition('%')[0]}]"
    else:
        host, _, port = authority.partition(":")
        host = unquote(host)
        name = host = host if host.isascii() else host.encode("idna").decode()
    if not re.fullmatch(r"[\w:%~-]+(?:\.[\w:%~-]+)*\.?", host, re.ASCII):
        raise _not_http(url)
    secure = scheme == "https"
    number = int(port or (443 if secure else 80))
    return Origin(key, secure, host, number, f"{name}:{number}" if port else name)


def _escape(text: str, encoding: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: quote(match[0], encoding=encoding), text)


def _basic(user: str) -> str:
    pair = unquote_to_bytes(user if ":" in user else f"{user}:")
    return f"Basic {b64encode(pair).decode()}"


def _not_http(url: str) -> ManifestError:
    return ManifestError(f"{redact(url):.200} is not a valid http(s) URL; check it")
