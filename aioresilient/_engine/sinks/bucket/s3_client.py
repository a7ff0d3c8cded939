"""One request to S3, and what its reply means."""

import base64
import re
from collections import Counter
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, closing
from typing import NamedTuple
from xml.etree import ElementTree

from aioresilient._engine.sinks.bucket.s3_signing import S3Signer
from aioresilient._engine.sinks.bucket.store import Payload
from aioresilient._http.client import HttpClient
from aioresilient._http.response import Response
from aioresilient._model.failures import TransientError
from aioresilient._model.paths import printable
from aioresilient._requests.sending import Exchange, Sender
from aioresilient._retry.classify import TRANSIENT_STATUSES, asked_wait
from aioresilient._sources.aws_settings import AwsKeys
from aioresilient.errors import (
    AccessDeniedError,
    DiskError,
    IntegrityError,
    NotFoundError,
    UnavailableError,
)

_LARGEST_REPLY = 512 << 20
_TRANSIENT = ("InternalError", "ServiceUnavailable", "SlowDown", "RequestTimeout")
_CUT_OR_CONTENDED = ("IncompleteBody", "OperationAborted", "ConditionalRequestConflict")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "InvalidToken")
_MOST_REFUSALS = 3
"""Of the same keys or the same bytes, in one request."""


class S3Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    code: str
    """Of an error, which may come inside a 200."""

    @property
    def etag(self) -> str:
        return self.headers.get("etag", "").strip('"')

    @property
    def document(self) -> ElementTree.Element:
        return ElementTree.fromstring(self.body)


class S3Client:
    def __init__(self, url: str, signer: S3Signer, http: HttpClient, send: Sender) -> None:
        self.url = url
        self._signer, self._http, self._send = signer, http, send

    async def request(
        self,
        method: str,
        key: str,
        query: Mapping[str, str] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        payload: Payload | None = None,
        expect: str = "",
        allow: tuple[str, ...] = (),
    ) -> S3Reply:
        """`expect` is the root of a success's XML. An error code in `allow` is returned."""
        name, fields = printable(f"{self.url}/{key}"), dict(headers or {})
        if payload is not None:
            fields["Content-MD5"] = base64.b64encode(payload.md5).decode()
        if method in ("PUT", "POST"):
            fields["Content-Length"] = str(payload.size if payload else 0)
        refusals: Counter[object] = Counter()

        async def send(exchange: Exchange, keys: AwsKeys | None) -> S3Reply:
            address = self._signer.address(key, query or {})
            signed = self._signer.sign(method, address, fields, keys)
            body = _UploadBody(payload, exchange, self._send) if payload else None
            exchange.begin()
            response = await self._http.send(method, address, signed, body)
            return await _read(response, exchange, is_object=method == "GET" and not expect)

        async def attempt(exchange: Exchange) -> S3Reply:
            keys, region = await self._signer.keys(), self._signer.aws.region or "us-east-1"
            reply = await send(exchange, keys)
            if reply.code and (actual := _region_in(reply) or region) != region:
                self._signer.use_region(actual)
                exchange.sent = 0
                reply = await send(exchange, keys)
            exchange.pause()
            if not reply.code:
                _check_whole(reply, method, expect, name)
            elif reply.code not in allow:
                raise await self._error(reply, name, keys, refusals)
            return reply

        size, counters = (payload.size, payload.counters) if payload else (0, None)
        return await self._send(attempt, name, size, counters)

    async def _error(
        self, reply: S3Reply, name: str, keys: AwsKeys | None, refusals: Counter[object]
    ) -> Exception:
        status, code = reply.status, reply.code
        answer = f"{name} answered {status}" + ("" if code == str(status) else f" {code}")
        if code in _EXPIRED or code == "400":  # The reply to a HEAD has no body to say why.
            refusals[keys] += 1
            if refusals[keys] == _MOST_REFUSALS or refusals.total() > 4 * _MOST_REFUSALS:
                return AccessDeniedError(f"{answer}; renew the credentials and run again")
            await self._signer.reload_keys()
            return TransientError(answer)
        if code == "BadDigest":
            refusals[code] += 1
            if refusals[code] < _MOST_REFUSALS:
                return TransientError(f"{name} received damaged bytes")
            return IntegrityError(
                f"{name} keeps receiving other bytes than were hashed; "
                "check that the source is not being written, and check any proxy"
            )
        if "Quota" in code or status == 507:
            return DiskError(f"{answer}; make room in the bucket and run again")
        transient = status in TRANSIENT_STATUSES or status in self._http.transient_statuses
        if transient or code in _TRANSIENT + _CUT_OR_CONTENDED:
            pushback = status in (429, 503) or code == "SlowDown"
            return TransientError(answer, retry_after=asked_wait(reply.headers), pushback=pushback)
        if code == "RequestTimeTooSkewed":
            return AccessDeniedError(f"{answer}; set this machine's clock")
        if status in (401, 403):
            return AccessDeniedError(f"{answer}; check the credentials, and that they may write")
        if status == 404:
            return NotFoundError(f"{answer}; check that the bucket exists")
        return UnavailableError(f"{answer}; check the bucket, its region and its endpoint")


class _UploadBody:
    def __init__(self, payload: Payload, exchange: Exchange, send: Sender) -> None:
        self._payload, self._exchange = payload, exchange
        self._step = send.limits.limiter.buffer_size

    async def chunks(self) -> AsyncGenerator[memoryview, None]:
        exchange, step = self._exchange, self._step
        exchange.sent = 0
        exchange.pause()
        async with aclosing(self._payload.chunks()) as chunks:
            async for chunk in chunks:
                for start in range(0, len(chunk), step):
                    piece = chunk[start : start + step]
                    await exchange.resume(len(piece))
                    yield piece
                    exchange.pause()
        await exchange.resume(0)

    def note_sent(self, count: int) -> None:
        self._exchange.note_sent(count)
        self._payload.note_progress(self._exchange.sent, count)


async def _read(response: Response, exchange: Exchange, *, is_object: bool) -> S3Reply:
    """S3 sends blanks while it completes an upload, and each restarts the timeout."""
    body, buffer, status = bytearray(), memoryview(bytearray(32 << 10)), response.status
    with closing(response):
        exchange.note_reply()
        while count := await response.readinto(buffer):
            body += buffer[:count]
            exchange.note_reply()
            if len(body) > _LARGEST_REPLY:
                raise UnavailableError(
                    f"{response.address.origin.key} answers without end; check the endpoint"
                )
    code = ""
    if status >= 300 or (not is_object and b"<Error>" in body):
        found = re.search(rb"<Code>(\w{1,60})</Code>", body)
        code = found[1].decode() if found else str(status if status >= 300 else "InternalError")
    return S3Reply(status, response.headers, bytes(body if is_object else body.strip()), code)


def _region_in(reply: S3Reply) -> str | None:
    named = re.search(rb"<Region>([^<]*)</Region>", reply.body)
    region = reply.headers.get("x-amz-bucket-region") or (named and named[1].decode("latin-1"))
    # It becomes part of a host's name.
    return region if region and re.fullmatch(r"[a-z0-9-]{1,40}", region) else None


def _check_whole(reply: S3Reply, method: str, expect: str, name: str) -> None:
    try:
        whole = not expect or reply.document.tag.endswith(expect)
    except ElementTree.ParseError:
        whole = False
    if not whole or (method == "PUT" and not reply.etag):
        raise TransientError(f"{name} answered, but not as S3 does")
