"""A URL parsed for a request. Existing escapes are left as they are, since it may be signed."""

import re
from base64 import b64encode
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin

from aioresilient._model.urls import HTTP_SCHEMES, check_url, origin_of, redact, scheme_of
from aioresilient.errors import ManifestError, UnavailableError

_URL = re.compile(r"([^:/]*://)(?:([^/?#]*)@)?([^/?#]*)([^#]*)")
_NEEDS_ESCAPE = re.compile(r"[^!-~]+")

Login = tuple[bytes, bytes]
"""A user and a password."""


class Origin(NamedTuple):
    key: str
    """As `origin_of` spells it."""
    secure: bool
    host: str
    """In ASCII, without brackets."""
    port: int
    authority: str
    """The value of the `Host` header."""

    @property
    def insecure_key(self) -> str:
        return f"http:{self.key.partition(':')[2]}"

    def inherits_from(self, other: "Origin") -> bool:
        """Whether it may see `other`'s credentials: it is the same, or its upgrade to HTTPS."""
        return other.key in (self.key, self.insecure_key)


class Address(NamedTuple):
    url: str
    origin: Origin
    target: str
    """The path and query."""
    login: Login | None
    """From `user:password@`."""

    @property
    def normalized(self) -> str:
        """The URL as it is requested: in ASCII, and without a login or a fragment."""
        return f"{'https' if self.origin.secure else 'http'}://{self.origin.authority}{self.target}"


def parse_address(url: str) -> Address:
    match = _URL.match(url)
    if match is None:
        raise _not_http(url)
    scheme, user, host, target = match.groups()
    try:
        origin = _parse_origin(scheme + host)
        target = _escape(target, "utf-8")
        login = _parse_login(user) if user else None
    except (ManifestError, UnicodeError):
        raise _not_http(url) from None
    return Address(url, origin, target if target[:1] == "/" else f"/{target}", login)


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
    if "/." in new.target and "?" not in new.target:  # A signature may cover the path as it is.
        new = new._replace(target=urljoin("http://_", f"/.{new.target}").removeprefix("http://_"))
    if new.login is None and new.origin.inherits_from(address.origin):
        return new._replace(login=address.login)
    return new


def basic_authorization(login: Login) -> str:
    return f"Basic {b64encode(b':'.join(login)).decode()}"


@lru_cache(maxsize=256)
def _parse_origin(url: str) -> Origin:
    check_url(url)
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
        name = host = host if host.isascii() else _to_ascii(host)
    if not re.fullmatch(r"[\w:%~-]+(?:\.[\w:%~-]+)*\.?", host, re.ASCII):
        raise _not_http(url)
    secure = scheme == "https"
    number = int(port or (443 if secure else 80))
    return Origin(key, secure, host, number, f"{name}:{number}" if port else name)


def _escape(text: str, encoding: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: quote(match[0], encoding=encoding), text)


def _to_ascii(host: str) -> str:
    import idna  # The standard library's codec is IDNA 2003, which turns "faß" into "fass".

    labels = idna.uts46_remap(host, std3_rules=False).split(".")
    return ".".join(each if each.isascii() else idna.alabel(each).decode() for each in labels)


def _parse_login(text: str) -> Login:
    user, _, password = text.partition(":")
    return unquote_to_bytes(user), unquote_to_bytes(password)


def _not_http(url: str) -> ManifestError:
    return ManifestError(f"{redact(url):.200} is not a valid http(s) URL; check it")
