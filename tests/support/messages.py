"""The requests that a loopback server records, and the replies that a test can bend."""

import json
import re
import threading
from collections import UserDict
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit


class Headers(UserDict):
    """A mapping that ignores the case of its keys and keeps its values as text."""

    def __setitem__(self, name, value):
        self.data[name.lower()] = str(value)

    def __getitem__(self, name):
        return self.data[name.lower()]

    def __delitem__(self, name):
        del self.data[name.lower()]

    def __contains__(self, name):
        return name.lower() in self.data


@dataclass(eq=False)
class Request:
    method: str
    target: str  # As on the wire: still escaped, with its query.
    headers: Headers
    body: bytes = field(repr=False)
    connection: int
    time: float  # time.monotonic() on arrival.
    status: int | None = None  # None until answered, and for ever if dropped.
    sent: int = 0  # Body bytes handed to the kernel so far.
    finished: bool = False

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def range(self):
        """`(start, stop)` with an exclusive stop, which is None in `bytes=5-`; or None."""
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if match is None:
            return None
        return int(match[1]), int(match[2]) + 1 if match[2] else None


@dataclass(eq=False, slots=True)
class Reply:
    status: int = 200
    headers: Headers = field(default_factory=Headers)
    body: bytes = field(default=b"", repr=False)
    whole: bytes | None = field(default=None, repr=False)  # The file that `body` is a range of.
    delay: float = 0
    drop: bool = False
    framing: str = "length"
    rate: float | None = None
    cut_after: int | None = None
    stall_after: int | None = None
    until: threading.Event | None = None
    endless: bool = False
    close: bool = False

    def __post_init__(self):
        self.headers = Headers(self.headers)

    def replace(self, status, headers=None, body=b""):
        """Answer with something else entirely."""
        self.status, self.headers, self.body, self.whole = status, Headers(headers), body, None


def json_reply(value, status=200, headers=None):
    headers = {"Content-Type": "application/json; charset=utf-8", **(headers or {})}
    return Reply(status, headers, json.dumps(value).encode())


def file_reply(request, content, headers):
    """Answer for a file as RFC 9110 says: preconditions first, then a single range."""
    headers = Headers({"Content-Type": "application/octet-stream", **headers})
    headers["Accept-Ranges"] = "bytes"
    etag, asked = headers.get("ETag"), request.headers
    if asked.get("If-Match", "*") not in ("*", etag):
        return Reply(412)
    if etag and asked.get("If-None-Match") == etag:
        return Reply(304, headers)
    unchanged = asked.get("If-Range") in (None, etag, headers.get("Last-Modified"))
    if request.range is None or not unchanged:
        return Reply(200, headers, content, content)
    start, stop = request.range
    if start >= len(content):
        return Reply(416, {"Content-Range": f"bytes */{len(content)}"})
    body = content[start:stop]
    headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(content)}"
    return Reply(206, headers, body, content)


def ignore_range(request, reply):
    """A bend: answer a ranged request with 200 and the whole file."""
    reply.headers.pop("Accept-Ranges", None)
    if reply.status == 206:
        reply.status, reply.body = 200, reply.whole
        del reply.headers["Content-Range"]


def corrupt(request, reply):
    """A bend: the right number of bytes, with the first one wrong."""
    if reply.body:
        reply.body = bytes([reply.body[0] ^ 0xFF]) + reply.body[1:]


def bytes_of_files(requests):
    """Without the byte of a range probe, which is made or not as the timing falls."""
    probes = [r for r in requests if r.range and r.range[0] and r.range[1] == r.range[0] + 1]
    return sum(request.sent for request in requests) - sum(request.sent for request in probes)
