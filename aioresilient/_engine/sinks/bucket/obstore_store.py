"""Google Cloud Storage and Azure, through obstore.

obstore takes a large file as one stream, and shows neither its parts nor their progress. So such a
file is sent whole again after any failure, and a stall is noticed late.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from aioresilient._engine.sinks.bucket.store import LargeFile, ObjectInfo, Payload
from aioresilient._model.failures import DestinationError, TransientError
from aioresilient._model.paths import printable
from aioresilient._model.uploaded import METADATA_NAME, MultipartRecord, Scope
from aioresilient._requests.sending import Exchange, Sender
from aioresilient._sources.bucket_store import BucketStore
from aioresilient._tasks.notifier import Notifier
from aioresilient.errors import NotFoundError, UnavailableError

T = TypeVar("T")

_SLOWEST = 50_000
"""Bytes a second. A request that takes longer than this allows counts as stalled."""
_PARTS_AT_ONCE = 8


class ObstoreStore:
    resumes_parts = False
    large_files_at_once = 2

    def __init__(self, bucket: BucketStore, send: Sender) -> None:
        self.url = bucket.url
        self._bucket, self._send = bucket, send

    async def list(self, prefix: str) -> dict[str, ObjectInfo]:
        async def read(store: Any, exchange: Exchange) -> dict[str, ObjectInfo]:
            objects: dict[str, ObjectInfo] = {}
            async for batch in store.list(prefix or None):
                objects |= {meta["path"]: _info(meta) for meta in batch}
                exchange.note_reply()
            return objects

        return await self._request(prefix, read)

    async def head(self, key: str) -> ObjectInfo | None:
        async def read(store: Any, _: Exchange) -> ObjectInfo:
            result = await store.get_async(key, options={"head": True})
            return _info(result.meta, result.attributes.get(METADATA_NAME))

        return await self._unless_absent(key, read)

    async def get(self, key: str) -> bytes | None:
        async def read(store: Any, exchange: Exchange) -> bytes:
            data = bytearray()
            async for piece in (await store.get_async(key)).stream(min_chunk_size=1):
                data += piece
                exchange.note_reply()
            return bytes(data)

        return await self._unless_absent(key, read)

    async def put(self, key: str, payload: Payload, metadata: str = "") -> str:
        data = await _joined(payload)

        async def write(store: Any, exchange: Exchange) -> str:
            exchange.pause()
            await exchange.resume(len(data))
            exchange.begin(len(data) / _SLOWEST)
            attributes = {METADATA_NAME: metadata}
            return _etag(
                await store.put_async(key, data, attributes=attributes, use_multipart=False)
            )

        etag = await self._request(key, write, payload.size)
        payload.note_progress(payload.size, payload.size)
        return etag

    async def delete(self, key: str) -> None:
        await self._unless_absent(key, lambda store, _: store.delete_async(key))

    def upload(self, file: LargeFile) -> "ObstoreUpload":
        return ObstoreUpload(self._bucket, self._send, file)

    async def discard(self, scope: Scope, token: str, record: MultipartRecord) -> None:
        """The record was left through this bucket's S3 interface, which alone can abort it."""

    async def aclose(self) -> None:
        """The client keeps the store for its other calls."""

    async def _unless_absent(
        self, key: str, request: Callable[[Any, Exchange], Awaitable[T]]
    ) -> T | None:
        try:
            return await self._request(key, request)
        except NotFoundError:
            return None

    async def _request(
        self, key: str, request: Callable[[Any, Exchange], Awaitable[T]], size: int = 0
    ) -> T:
        name = printable(f"{self.url}/{key}")

        async def attempt(exchange: Exchange) -> T:
            exchange.begin()
            result = await self._bucket.call(name, lambda store: request(store, exchange))
            exchange.note_reply()
            return result

        return await self._send(attempt, name, size)


class ObstoreUpload:
    def __init__(self, bucket: BucketStore, send: Sender, file: LargeFile) -> None:
        self._bucket, self._limits, self._file = bucket, send.limits, file
        self._waiting: dict[int, Payload] = {}
        self._taken = 0
        self._complete = self._ended = False
        self._etag: str | None = None
        self._failure: Exception | None = None
        """Of reading a part. obstore would pass on only its text."""
        self._changed = Notifier()

    async def run(self) -> None:
        file, name = self._file, printable(f"{self._bucket.url}/{self._file.key}")
        timer = asyncio.timeout(self._timeout)

        def put(store: Any) -> Any:
            return store.put_async(
                file.key,
                self._stream(timer),
                attributes={METADATA_NAME: str(file.label)},
                use_multipart=True,
                chunk_size=file.part_size,
                max_concurrency=min(_PARTS_AT_ONCE, self._limits.limiter.ceiling),
            )

        try:
            async with timer:
                self._etag = _etag(await self._bucket.call(name, put))
        except (TransientError, TimeoutError) as error:
            if self._failure is not None:
                raise self._failure from None
            reason = str(error) or f"{name} took no part for {self._timeout:.0f} s"
            final = UnavailableError(f"gave up on the upload ({reason}); run again later")
            raise DestinationError(reason, final) from None
        finally:
            self._ended = True
            self._changed.notify()

    async def send(self, number: int, payload: Payload) -> None:
        self._waiting[number] = payload
        self._changed.notify()
        while self._taken < number:
            await self._changed.wait()

    async def complete(self) -> str:
        self._complete = True
        self._changed.notify()
        while self._etag is None:  # If `run` fails, its group cancels this.
            await self._changed.wait()
        return self._etag

    async def abort(self, *, keep: bool) -> None:
        """obstore has no way to."""

    @property
    def _timeout(self) -> float:
        return self._limits.timeouts.first_reply + self._file.part_size / _SLOWEST

    async def _stream(self, timer: asyncio.Timeout) -> AsyncIterator[bytes]:
        """obstore completes the object when this ends, so it ends only after `complete`."""
        loop = asyncio.get_running_loop()

        def allow(seconds: float | None) -> None:
            if self._ended or timer.expired():
                raise ConnectionAbortedError("the upload was cancelled")
            timer.reschedule(seconds and loop.time() + seconds)

        while True:
            allow(None)
            while not (self._taken + 1 in self._waiting or self._complete or self._ended):
                await self._changed.wait()
            if (payload := self._waiting.pop(self._taken + 1, None)) is None:
                allow(self._timeout)
                return
            try:
                data = await _joined(payload)
            except Exception as error:
                self._failure = error
                raise
            await asyncio.sleep(max(0, self._limits.limiter.throttle(len(data))))
            payload.note_progress(len(data), len(data))
            self._taken += 1
            self._changed.notify()
            allow(self._timeout)
            yield data


async def _joined(payload: Payload) -> bytes:
    async with aclosing(payload.chunks()) as chunks:
        return b"".join([bytes(chunk) async for chunk in chunks])


def _etag(fields: Any) -> str:
    return str(fields["e_tag"] or "").strip('"')


def _info(meta: Any, metadata: str | None = None) -> ObjectInfo:
    return ObjectInfo(meta["size"], _etag(meta), metadata)
