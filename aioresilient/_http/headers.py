"""The headers of a request."""

import re
from collections.abc import Mapping
from functools import lru_cache

from aioresilient._http.address import Address, basic_authorization
from aioresilient._model.paths import quoted
from aioresilient._model.ranges import ByteRange
from aioresilient.errors import ManifestError

Credentials = Mapping[str, Mapping[str, str]]
"""Headers, by the `origin_of` that may see them. `https://host` also gets `http://host`'s."""

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NOT_HEADER_VALUE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_RESERVED_HEADERS = ("Accept-Encoding", "Content-Length", "Range", "Transfer-Encoding", "Upgrade")


def request_headers(
    address: Address, credentials: Credentials, span: ByteRange | None
) -> dict[str, str]:
    headers = {
        "Host": address.origin.authority,
        "User-Agent": "aioresilient",
        "Accept": "*/*",
        "Accept-Encoding": "identity",
    }
    given = credentials.get(address.origin.key, {})
    if address.origin.secure and (before_upgrade := credentials.get(address.origin.insecure_key)):
        given = {**before_upgrade, **given}
    for name, value in given.items():
        name, value = _checked(name, value)
        if name not in _RESERVED_HEADERS:
            headers[name] = value
    if address.login:
        headers["Authorization"] = basic_authorization(address.login)
    if span is not None:
        headers["Range"] = f"bytes={span[0]}-{span[1] - 1}"
    return headers


@lru_cache(maxsize=32)
def _checked(name: str, value: str) -> tuple[str, str]:
    value = value.strip()
    if not _HEADER_NAME.fullmatch(name) or _NOT_HEADER_VALUE.search(value):
        # Up to a colon only, in case a whole "Name: secret" was given as the name.
        raise ManifestError(
            f"the header {quoted(name.partition(':')[0], 40)} holds a line break or another "
            "character that HTTP forbids; remove it"
        )
    return name.title(), value
