"""Objects and prefixes in S3, Google Cloud Storage and Azure, through obstore."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

from aioresilient._http.client import HttpClient
from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._model.paths import printable
from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import origin_of
from aioresilient._sources.base import Listing, Reader, Reply, Retrier, Source, listed_version
from aioresilient._sources.bucket_errors import RangeNotSatisfiable, translated
from aioresilient._sources.bucket_listing import BucketLister, Meta
from aioresilient._sources.bucket_store import BucketStore
from aioresilient._sources.presigned import PresignedObject
from aioresilient._tasks.threads import ThreadPool

_PIECE = 256 << 10
"""Bytes that obstore gathers before it wakes the loop."""
_WORTH_PRESIGNING = 2 << 20


class BucketSource(Source):
    def __init__(self, buckets: "Buckets") -> None:
        self._buckets = buckets

    async def list(self, url: str, retrier: Retrier) -> Listing:
        bucket, key = await self._buckets.locate(url)
        return await BucketLister(bucket, url, key, retrier).run()

    def reader(self, url: str, entry: Entry) -> Reader:
        return self._buckets.reader(url, listed_version(entry, url), entry.size)


class Buckets:
    """One store for each bucket. `config` maps "s3://bucket" to obstore's options for it alone."""

    def __init__(
        self,
        config: Mapping[str, Mapping[str, Any]] | None,
        http: Callable[[], HttpClient] | None = None,
    ) -> None:
        """`http` gives the client for presigned URLs. Without it, obstore reads everything."""
        self._http = http
        self._config = {origin_of(url): options for url, options in (config or {}).items()}
        # A forked child makes its own stores, and must not free those of its parent.
        self._stores: dict[tuple[int, str], BucketStore] = {}
        self._setup = ThreadPool("bucket-setup", 1)

    async def locate(self, url: str) -> tuple[BucketStore, str]:
        """The bucket and the key of `url`."""
        bucket, key = _split(url)
        store = self._stores.get((os.getpid(), bucket))
        return store or await self._setup.run(self._set_up, bucket), key

    def reader(self, url: str, version: str | None, size: int | None = None) -> Reader:
        """Read one version of an object: the one with this ETag, or else the first one seen."""
        reader = _ObjectReader(self, url, version)
        if self._http and size and size > _WORTH_PRESIGNING:
            reader.presigned = PresignedObject(self._http(), reader.name, size)
        return reader

    def _set_up(self, bucket: str) -> BucketStore:
        if (slot := (os.getpid(), bucket)) not in self._stores:
            self._stores[slot] = BucketStore(bucket, self._config.get(origin_of(bucket), {}))
        return self._stores[slot]


def _split(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme.lower()}://{bucket}", key


class _ObjectReader:
    def __init__(self, buckets: Buckets, url: str, version: str | None) -> None:
        self.name = printable(url)
        self.host = _split(url)[0]
        self.piece = _PIECE
        self.presigned: PresignedObject | None = None
        self._buckets, self._url, self.version = buckets, url, version

    async def open(self, span: ByteRange | None) -> Reply:
        bucket, key = await self._buckets.locate(self._url)
        if span is None:
            return await bucket.call(self.name, partial(self._get, key, {}))
        if self.presigned and (reply := await self.presigned.open(bucket, key, span, self.version)):
            try:
                self._pin(reply.version)
            except SourceChangedError:
                reply.close()
                raise
            reply.version = self.version
            return reply
        start, end = span
        try:
            if start < end:
                return await bucket.call(self.name, partial(self._get, key, {"range": span}))
        except RangeNotSatisfiable:
            pass
        meta = await bucket.call(self.name, lambda store: store.head_async(key))
        self._pin(meta["e_tag"])
        if start < min(end, meta["size"]):
            raise TransientError(f"{self.name} refused a range that it holds")
        return _ObjectReply(self, meta, (start, start), None)

    async def _get(self, key: str, options: dict[str, object], store: Any) -> Reply:
        if self.version is not None:
            options["if_match"] = self.version
        result = await store.get_async(key, options=options)
        meta, span = result.meta, result.range
        self._pin(meta["e_tag"])
        return _ObjectReply(self, meta, span, result.stream(min_chunk_size=self.piece))

    def _pin(self, version: str | None) -> None:
        """The first requests race with no condition, and some servers ignore one."""
        self.version = self.version or version
        if version and self.version and version.strip('"') != self.version.strip('"'):
            raise SourceChangedError(f"{self.name} has changed since it was listed or first read")


class _ObjectReply:
    def __init__(
        self,
        reader: _ObjectReader,
        meta: Meta,
        span: ByteRange,
        stream: AsyncIterator[bytes] | None,
    ) -> None:
        self.offset = span[0]
        self.size: int | None = meta["size"]
        self.version: str | None = reader.version
        self.weak = False
        self.ranged = True
        self._reader, self._stream = reader, stream
        self._left = span[1] - span[0]
        self._piece = memoryview(b"")

    async def readinto(self, buffer: memoryview) -> int:
        while self._left and not self._piece:
            self._piece = memoryview(await self._next_piece())
        count = min(len(buffer), len(self._piece), self._left)
        buffer[:count] = self._piece[:count]
        self._piece = self._piece[count:]
        self._left -= count
        return count

    async def _next_piece(self) -> bytes:
        try:
            with translated(self._reader.name):
                piece = None if self._stream is None else await anext(self._stream, None)
        except BaseException:
            # What obstore had gathered is lost. So that a slow or often cut link still makes
            # progress, later replies hand over every byte as it comes.
            self._reader.piece = 1
            self.close()
            raise
        if piece is None:
            raise TransientError(f"{self._reader.name} ended {self._left:,} bytes early")
        return piece

    def close(self) -> None:
        self._stream = None  # Freeing it drops the connection, unless it was read to its end.
        self._piece = memoryview(b"")
