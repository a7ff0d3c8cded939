"""A multipart upload to S3, and its record in the bucket, by which any machine can resume it."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable
from datetime import datetime
from html import escape
from typing import NamedTuple

from aioresilient._engine.sinks.bucket.s3_client import S3Client, S3Reply
from aioresilient._engine.sinks.bucket.store import (
    LargeFile,
    ObjectStore,
    Payload,
    multipart_etag,
    record_key,
)
from aioresilient._model.failures import PartialFileLostError
from aioresilient._model.paths import printable
from aioresilient._model.uploaded import MultipartRecord, Scope
from aioresilient.errors import TransferError, UnavailableError

_GONE = ("NoSuchUpload", "NoSuchKey", "404")
_LETTING_GO = 1.0
"""Seconds that a cancelled or failed upload spends on telling the bucket."""
_SAVE_EVERY = 1.0
"""R2 and Google Cloud Storage take one write a second to a key."""


class StoredPart(NamedTuple):
    size: int
    etag: str
    modified: float


class S3Upload:
    def __init__(
        self,
        store: ObjectStore,
        client: S3Client,
        file: LargeFile,
        headers_for: Callable[[str], dict[str, str]],
    ) -> None:
        self._store, self._client, self._file, self._headers_for = store, client, file, headers_for
        earlier = [
            (token, record)
            for token, record in file.records.items()
            if (record.path, record.source) == (file.path, file.label.source)
        ]
        self._record: MultipartRecord | None
        self._token, self._record = max(earlier, key=lambda it: it[1].time, default=("", None))
        self._earlier_parts: dict[int, StoredPart] = {}
        self._etags: dict[int, str] = {}
        self._opened = asyncio.Event()

    async def run(self) -> None:
        """No part is sent before the record is stored, so none is ever left that is not found."""
        key, record = self._file.key, self._record
        if record and (parts := await list_parts(self._client, key, record.upload_id)) is not None:
            self._earlier_parts = parts
        else:
            self._token, self._record = os.urandom(16).hex(), None
            headers = self._headers_for(str(self._file.label._replace(token=self._token)))
            reply = await self._client.request(
                "POST", key, {"uploads": ""}, headers=headers, expect="MultipartUploadResult"
            )
            upload_id = reply.document.findtext("{*}UploadId", "")
            self._record = MultipartRecord(self._file.path, upload_id, self._file.label.source)
        await self._save(owned=True)
        self._opened.set()

    async def send(self, number: int, payload: Payload) -> None:
        await self._opened.wait()
        record, md5, held = self._record, payload.md5.hex(), self._earlier_parts.get(number)
        assert record is not None
        if held and held.size == payload.size and record.md5s.get(held.etag, held.etag) == md5:
            self._etags[number] = held.etag
            payload.note_progress(payload.size)
            return
        query = {"partNumber": str(number), "uploadId": record.upload_id}
        reply = await self._client.request(
            "PUT", self._file.key, query, payload=payload, allow=_GONE
        )
        if reply.code:
            raise self._lost(reply)
        self._etags[number] = reply.etag
        if reply.etag != md5:
            record.md5s[reply.etag] = md5
            if time.time() - record.time > _SAVE_EVERY:
                await self._save(owned=True)

    async def complete(self) -> str:
        etag = await self._complete()
        del self._file.records[self._token]
        self._file.completed.append(self._token)
        return etag

    async def _complete(self) -> str:
        assert self._record is not None
        parts = "".join(
            f'<Part><PartNumber>{number}</PartNumber><ETag>"{escape(etag)}"</ETag></Part>'
            for number, etag in sorted(self._etags.items())
        )
        document = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
        reply = await self._client.request(
            "POST",
            self._file.key,
            {"uploadId": self._record.upload_id},
            headers={"Content-Type": "application/xml"},
            payload=Payload.of([document.encode()]),
            expect="CompleteMultipartUploadResult",
            allow=(*_GONE, "InvalidPart"),
        )
        if not reply.code and (etag := reply.document.findtext("{*}ETag")):
            return etag.strip('"')
        # An earlier try may have completed it, and lost its reply.
        found = await self._store.head(self._file.key)
        if found and self._token in (found.metadata or "") and self._is_of_our_parts(found.etag):
            return found.etag
        raise self._lost(reply)

    async def abort(self, *, keep: bool) -> None:
        if self._record is None:
            return
        with contextlib.suppress(TransferError, TimeoutError):
            async with asyncio.timeout(_LETTING_GO):
                if keep:
                    await self._save(owned=False)
                else:
                    await self._store.discard(self._file.scope, self._token, self._record)

    def _is_of_our_parts(self, etag: str) -> bool:
        """Another call may have resumed this upload too, and completed it with other bytes."""
        assert self._record is not None
        if self._record.md5s:  # The ETag says nothing here.
            return bool(self._record.source) or not self._earlier_parts
        md5s = [bytes.fromhex(each) for _, each in sorted(self._etags.items())]
        return etag == multipart_etag(md5s)

    async def _save(self, *, owned: bool) -> None:
        record = self._record
        assert record is not None
        record.owner = (socket.gethostname(), os.getpid()) if owned else None
        record.time = time.time()
        key = record_key(self._file.scope, self._token)
        await self._store.put(key, Payload.of([record.encode()]))
        self._file.records[self._token] = record

    def _lost(self, reply: S3Reply) -> Exception:
        name = printable(f"{self._store.url}/{self._file.key}")
        message = f"the upload of {name} was aborted or changed by something else ({reply.code})"
        advice = "check for another upload there, and the bucket's lifecycle rules"
        return PartialFileLostError(message, UnavailableError(f"{message}; {advice}"))


async def list_parts(client: S3Client, key: str, upload_id: str) -> dict[int, StoredPart] | None:
    """None if the upload has been completed or aborted."""
    parts: dict[int, StoredPart] = {}
    query = {"uploadId": upload_id}
    while True:
        reply = await client.request("GET", key, query, expect="ListPartsResult", allow=_GONE)
        if reply.code:
            return None
        page, known = reply.document, len(parts)
        for part in page.iterfind("{*}Part"):
            modified = part.findtext("{*}LastModified")
            parts[int(part.findtext("{*}PartNumber", "0"))] = StoredPart(
                int(part.findtext("{*}Size", "0")),
                part.findtext("{*}ETag", "").strip('"'),
                datetime.fromisoformat(modified).timestamp() if modified else 0.0,
            )
        if page.findtext("{*}IsTruncated") != "true" or len(parts) == known:
            return parts
        query["part-number-marker"] = str(max(parts))


async def discard(
    store: ObjectStore, client: S3Client, scope: Scope, token: str, record: MultipartRecord
) -> None:
    query = {"uploadId": record.upload_id}
    await client.request("DELETE", scope.root + record.path, query, allow=_GONE)
    await store.delete(record_key(scope, token))
