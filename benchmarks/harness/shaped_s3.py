"""The process behind `S3Origin`: as much of S3 as the benchmarked tools use.

To leave the CPU to them, it checks no signature, hashes nothing and has the kernel drop large
bodies. An ETag is made from the `Content-MD5` that the client sent.
"""

import base64
import contextlib
import hashlib
import os
import re
import socket
import time
import uuid
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from harness.routes import Reply
from harness.shape import TICK
from harness.shaped_server import UNPACED_PIECE, ShapedServer, head_of, serve

KEPT = 1 << 20  # Bodies up to this size can be read back.
RECEIVE_BUFFER = 256 << 10  # A larger one would let a part in faster than the link's rate.
PAGE = 1000
MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


class Stored(NamedTuple):
    size: int
    etag: str
    body: bytes = b""
    file: object = None
    metadata: tuple = ()


class ShapedS3(ShapedServer):
    def __init__(self, dataset, shape):
        self._source = {
            f"source/model/{file.path}": Stored(
                file.size, file.sha256[:32], file=dataset.folder / file.path
            )
            for file in dataset.files
        }
        self._objects, self._uploads = dict(self._source), {}
        super().__init__(dataset, shape)
        self.url = self.cdn_url  # Where connections can be slow.

    def take_traffic(self):
        traffic = super().take_traffic()
        objects, self._objects = self._objects, dict(self._source)
        traffic.stored = {key: it.size for key, it in objects.items() if not it.file}
        return traffic

    def _converse(self, sock, ready, pacer):
        with contextlib.suppress(ConnectionError), sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
            while True:
                method, target, headers = _read_head(sock)
                time.sleep(max(0, ready - time.monotonic()))
                with self._lock:
                    self._traffic.requests += 1
                if "expect" in headers:
                    sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                body = self._receive(sock, headers, pacer)
                path, _, query = target.partition("?")
                fields = dict(parse_qsl(query, keep_blank_values=True))
                reply = self._answer(method, unquote(path[1:]), fields, headers, body)
                time.sleep(self._shape.request_delay)
                sock.sendall(head_of(reply) + (b"" if method == "HEAD" else reply.body))
                if reply.file and method == "GET":
                    self._send_file(sock, reply, pacer)

    def _receive(self, sock, headers, pacer):
        size = left = int(headers.get("content-length", 0))
        step = int(pacer.rate * TICK) if pacer else UNPACED_PIECE
        flags = socket.MSG_WAITALL | (socket.MSG_TRUNC if size > KEPT else 0)
        buffer, body = bytearray(min(step, size)), b""
        while wanted := min(step, left):
            if pacer:
                pacer.wait(wanted, idle=left == size)
            if self._link:
                self._link.wait(wanted)
            if sock.recv_into(buffer, wanted, flags) < wanted:
                raise ConnectionError
            body += buffer[:wanted] if size <= KEPT else b""
            left -= wanted
            with self._lock:
                self._traffic.received += wanted
        md5 = base64.b64decode(headers.get("content-md5", "")) or os.urandom(16)
        metadata = tuple(item for item in headers.items() if item[0].startswith("x-amz-meta-"))
        return Stored(size, md5.hex(), body, metadata=metadata)

    def _answer(self, method, path, query, headers, body):
        bucket, _, key = path.partition("/")
        if not key:
            return self._list(bucket, query) if method == "GET" else Reply(200, {})
        if "uploads" in query or "uploadId" in query:
            return self._multipart(method, path, query, body)
        if method == "PUT":
            self._objects[path] = body
            return Reply(200, {"ETag": f'"{body.etag}"'})
        if method == "DELETE":
            self._objects.pop(path, None)
            return Reply(204, {})
        if (found := self._objects.get(path)) is None:
            return _xml("Error", "<Code>NoSuchKey</Code>", 404)
        return _read(found, headers.get("range", ""))

    def _multipart(self, method, path, query, body):
        if "uploads" in query:
            self._uploads[upload := uuid.uuid4().hex] = body.metadata, {}
            return _xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
        metadata, parts = self._uploads[query["uploadId"]]
        if method == "PUT":
            parts[int(query["partNumber"])] = body
            return Reply(200, {"ETag": f'"{body.etag}"'})
        if method != "POST":
            return Reply(204, {})
        chosen = [parts[int(number)] for number in re.findall(rb"<PartNumber>(\d+)", body.body)]
        md5 = hashlib.md5(b"".join(bytes.fromhex(part.etag) for part in chosen))
        etag, size = f"{md5.hexdigest()}-{len(chosen)}", sum(part.size for part in chosen)
        self._objects[path] = Stored(size, etag, metadata=metadata)
        return _xml("CompleteMultipartUploadResult", f'<ETag>"{etag}"</ETag>')

    def _list(self, bucket, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        after = query.get("continuation-token") or query.get("marker") or query.get("start-after")
        rows = {}
        for path, found in list(self._objects.items()):
            if not path.startswith(f"{bucket}/{prefix}"):
                continue
            key = path.partition("/")[2]
            if delimiter and (end := key.find(delimiter, len(prefix)) + 1):
                row = f"<CommonPrefixes><Prefix>{escape(key[:end])}</Prefix></CommonPrefixes>"
                rows[key[:end]] = row
            else:
                rows[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{found.size}</Size>"
                    f'<ETag>"{found.etag}"</ETag><StorageClass>STANDARD</StorageClass>'
                    "<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
                )
        keys = sorted(key for key in rows if key > (after or ""))
        text = "".join(rows[key] for key in keys[:PAGE])
        text += f"<IsTruncated>{str(len(keys) > PAGE).lower()}</IsTruncated>"
        for name in ("NextContinuationToken", "NextMarker") if len(keys) > PAGE else ():
            text += f"<{name}>{escape(keys[PAGE - 1])}</{name}>"
        return _xml("ListBucketResult", text)


def _read(found, range_header):
    headers = {"ETag": f'"{found.etag}"', "Last-Modified": MODIFIED, **dict(found.metadata)}
    status, span = 200, range(found.size)
    if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", range_header):
        status, span = 206, span[int(asked[1]) : int(asked[2] or found.size) + 1]
        if not span:
            return _xml("Error", "<Code>InvalidRange</Code>", 416)
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{found.size}"
    body = found.body[span.start : span.stop]
    return Reply(status, headers, body=body, file=found.file, span=span)


def _xml(root, content, status=200):
    text = f'<?xml version="1.0" encoding="UTF-8"?><{root}>{content}</{root}>'
    return Reply(status, {"Content-Type": "application/xml"}, body=text.encode())


def _read_head(sock):
    """Without reading any of the body, which has to be paced."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (waiting := sock.recv(8192, socket.MSG_PEEK)):
            raise ConnectionError
        end = (head + waiting).find(b"\r\n\r\n")
        head += sock.recv(len(waiting) if end < 0 else end + 4 - len(head))
    first, *lines = head.decode().strip().split("\r\n")
    fields = (line.partition(":") for line in lines)
    return *first.split()[:2], {name.lower(): value.strip() for name, _, value in fields}


if __name__ == "__main__":
    serve(ShapedS3)
