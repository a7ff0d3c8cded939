"""A loopback S3 that takes uploads, and whose replies a test can bend as `Server`'s.

The `store` fixture starts one and points the environment at it. It checks `Content-MD5` and the
sizes of parts, but no signature. It is near enough to Google's XML API for obstore, too.

    store.objects["p/a.bin"]            # Stored: data, etag and metadata, in the one bucket
    store.write("p/a.bin", data)        # as another tool would
    store.files("p/")                   # {path: data}, without our state
    store.uploads                       # the open multipart uploads, by id
    store.reject(503, "SlowDown", when=is_part, times=2)    # unlike a bend, before it has effect
    store.opaque_etags = True           # as under KMS encryption
    store.stall_bodies(times=1)         # read half of a large body, and then no more
"""

import base64
import hashlib
import re
import select
import threading
import uuid
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

import pytest

from tests.support.data import MiB
from tests.support.messages import Reply, file_reply
from tests.support.s3 import s3_environment
from tests.support.server import Bend, Server
from tests.support.wire import read_request

BUCKET = "bucket"
PAGE = 5
"""Of listings and of parts, so that most tests turn a page."""


def is_part(request):
    return request.method == "PUT" and "partNumber" in request.query


def is_complete(request):
    return request.method == "POST" and "uploadId" in request.query


def is_write(request):
    return request.method not in ("GET", "HEAD")


def error(status, code, headers=None):
    return _xml("Error", f"<Code>{code}</Code>", status, headers)


@dataclass
class Stored:
    data: bytes = field(repr=False)
    etag: str
    metadata: dict = field(default_factory=dict)


@dataclass
class OpenUpload:
    key: str
    metadata: dict
    parts: dict = field(default_factory=dict)


class ObjectServer(Server):
    def __init__(self, **options):
        self.objects, self.uploads = {}, {}
        self.opaque_etags = False
        self._rejections, self._stalls = [], 0
        self._state = threading.Lock()
        super().__init__(**options)

    def write(self, key, data):
        self.objects[key] = Stored(data, self._etag(data))

    def files(self, prefix):
        return {
            key.removeprefix(prefix): stored.data
            for key, stored in list(self.objects.items())
            if key.startswith(prefix) and ".aioresilient/" not in key
        }

    def stored_parts(self):
        return [part for each in list(self.uploads.values()) for part in list(each.parts.values())]

    def reject(self, status, code, headers=None, *, when=lambda request: True, times=None):
        self._rejections.append(rejection := Bend(error(status, code, headers), when, times))
        return rejection

    def stall_bodies(self, times):
        self._stalls = times

    def unbend(self):
        super().unbend()
        self._rejections, self._stalls = [], 0

    def converse(self, sock, number):
        with sock.makefile("rb") as reader:
            stalling = _StallingReader(reader, sock, self._claim_stall)
            while (request := read_request(stalling, number)) and self._answer(sock, request):
                pass

    def route(self, request):
        bucket, _, key = request.path[1:].partition("/")
        query = dict(parse_qsl(urlsplit(request.target).query, keep_blank_values=True))
        with self._state:
            if rejection := next((r for r in self._rejections if r.claim(request)), None):
                return Reply(
                    rejection.change.status, rejection.change.headers, rejection.change.body
                )
            if bucket != BUCKET:
                return error(404, "NoSuchBucket")
            if len(request.body) != int(request.headers.get("Content-Length", 0)):
                return error(400, "IncompleteBody")
            md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
            if request.headers.get("Content-MD5", md5) != md5:
                return error(400, "BadDigest")
            if "uploads" in query or "uploadId" in query:
                return self._multipart(request, key, query)
            return self._object(request, key) if key else self._list(query)

    def _object(self, request, key):
        if request.method == "PUT":
            self.objects[key] = Stored(request.body, self._etag(request.body), _metadata(request))
            return Reply(200, {"ETag": self.objects[key].etag})
        if request.method == "DELETE":
            self.objects.pop(key, None)
            return Reply(204)
        if (stored := self.objects.get(key)) is None:
            return error(404, "NoSuchKey")
        headers = {"ETag": stored.etag, "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        return file_reply(request, stored.data, headers | stored.metadata)

    def _multipart(self, request, key, query):
        if "uploads" in query:
            self.uploads[upload_id := f"a+/{uuid.uuid4()}"] = OpenUpload(key, _metadata(request))
            return _xml("InitiateMultipartUploadResult", f"<UploadId>{upload_id}</UploadId>")
        if (upload := self.uploads.get(query["uploadId"])) is None or upload.key != key:
            return error(404, "NoSuchUpload")
        if request.method == "PUT":
            part = Stored(request.body, self._etag(request.body))
            upload.parts[int(query["partNumber"])] = part
            return Reply(200, {"ETag": part.etag})
        if request.method == "GET":
            return _list_parts(upload, int(query.get("part-number-marker", 0)))
        reply = self._complete(upload, request.body) if request.method == "POST" else Reply(204)
        if reply.status < 300:
            del self.uploads[query["uploadId"]]
        return reply

    def _complete(self, upload, body):
        text = body.decode().replace("&quot;", '"')
        numbers = map(int, re.findall(r"<PartNumber>(\d+)<", text))
        parts = [upload.parts.get(number) for number in numbers]
        if [part and part.etag for part in parts] != re.findall(r"<ETag>(.*?)<", text):
            return error(400, "InvalidPart")
        sizes = {len(part.data) for part in parts[:-1]}
        if len(sizes) > 1 or min(sizes, default=5 * MiB) < 5 * MiB:
            return error(400, "EntityTooSmall")
        md5s = b"".join(hashlib.md5(part.data).digest() for part in parts)
        etag = f'{self._etag(md5s)[:-1]}-{len(parts)}"'
        data = b"".join(part.data for part in parts)
        self.objects[upload.key] = Stored(data, etag, upload.metadata)
        return _xml("CompleteMultipartUploadResult", f"<ETag>{escape(etag)}</ETag>")

    def _list(self, query):
        after = query.get("continuation-token") or query.get("start-after", "")
        keys = sorted(
            k for k in self.objects if k.startswith(query.get("prefix", "")) and k > after
        )
        rows = [
            f"<Contents><Key>{escape(key)}</Key><Size>{len(self.objects[key].data)}</Size>"
            f"<ETag>{self.objects[key].etag}</ETag>"
            "<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
            for key in keys[:PAGE]
        ]
        if len(keys) > PAGE:
            rows.append(f"<NextContinuationToken>{escape(keys[PAGE - 1])}</NextContinuationToken>")
        return _xml("ListBucketResult", "".join(rows))

    def _etag(self, data):
        return f'"{uuid.uuid4().hex if self.opaque_etags else hashlib.md5(data).hexdigest()}"'

    def _claim_stall(self):
        with self._state:
            self._stalls -= 1
            return self._stalls >= 0


class _StallingReader:
    def __init__(self, reader, sock, claim_stall):
        self.readline = reader.readline
        self._reader, self._sock, self._claim_stall = reader, sock, claim_stall

    def read(self, count):
        if count < 4 * MiB or not self._claim_stall():
            return self._reader.read(count)
        self._reader.read(count // 2)
        hung_up = select.poll()
        hung_up.register(self._sock, select.POLLHUP)
        hung_up.poll()  # Until the server stops.
        raise ConnectionError


def _list_parts(upload, after):
    numbers = sorted(number for number in upload.parts if number > after)
    rows = "".join(
        f"<Part><PartNumber>{number}</PartNumber><ETag>{upload.parts[number].etag}</ETag>"
        f"<Size>{len(upload.parts[number].data)}</Size></Part>"
        for number in numbers[:PAGE]
    )
    more = str(len(numbers) > PAGE).lower()
    return _xml("ListPartsResult", f"<IsTruncated>{more}</IsTruncated>{rows}")


def _metadata(request):
    return {name: value for name, value in request.headers.items() if "-meta-" in name}


def _xml(root, content, status=200, headers=None):
    return Reply(status, headers or {}, f"<{root}>{content}</{root}>".encode())


@pytest.fixture
def store(monkeypatch):
    with ObjectServer() as server:
        for name, value in s3_environment(server.url).items():
            monkeypatch.setenv(name, value)
        yield server
