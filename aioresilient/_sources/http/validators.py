"""`ETag` and `Last-Modified`: which version of a file a reply holds."""

import re
from collections.abc import Mapping

from aioresilient._model.failures import SourceChangedError

_ENCODING = re.compile(r"(?:--?(?:gzip|br|zstd|deflate)|;gzip)$")
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_DATE = re.compile(rf"\w+, (\d\d) ({_MONTHS}) (\d{{4}}) ([\d:]{{8}}) GMT")


class VersionCheck:
    """Holds a URL to the version that was listed, or else to that of its first reply."""

    def __init__(self, name: str, listed: str | None) -> None:
        self._name = name
        self.expected = listed and _bare(listed)

    def check(self, headers: Mapping[str, str]) -> str | None:
        if not self.expected:
            self.expected = version_of(headers)
            return self.expected
        # Like with like: a server may leave one of the two out of some replies.
        by_date = self.expected.endswith(" GMT")
        seen = headers.get("last-modified") if by_date else _bare(headers.get("etag", ""))
        if seen and seen != self.expected:
            raise SourceChangedError(f"{self._name:.200} has changed")
        return seen or None


def version_of(headers: Mapping[str, str]) -> str | None:
    return _bare(headers.get("etag", "")) or headers.get("last-modified")


def is_weak(headers: Mapping[str, str]) -> bool:
    """Whether other bytes could come under the same validator (RFC 9110, 8.8.1 and 8.8.2.2)."""
    if etag := headers.get("etag"):
        return etag.startswith(("W/", "w/"))
    sent, modified = headers.get("date", ""), headers.get("last-modified", "")
    return bool(sent) and (sent == modified or _moment(modified) > _moment(sent) > ())


def _moment(date: str) -> tuple[str | int, ...]:
    """A key that sorts HTTP dates, and is empty for other text. `email.utils` is slow to import."""
    match = _DATE.fullmatch(date)
    return (match[3], _MONTHS.index(match[2]), match[1], match[4]) if match else ()


def _bare(etag: str) -> str:
    """Without what a server changes when it compresses."""
    tag = (etag[2:] if etag.startswith(("W/", "w/")) else etag).removeprefix('"').removesuffix('"')
    return _ENCODING.sub("", tag) if tag.endswith(("gzip", "br", "zstd", "deflate")) else tag
