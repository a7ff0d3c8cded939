"""Objects and prefixes in S3, Google Cloud Storage and Azure, through obstore."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._model.limits import MAX_FILES
from aioresilient._model.paths import STATE_FOLDER, printable
from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import file_name, join, origin_of, redact
from aioresilient._sources.base import (
    Listing,
    Reader,
    Reply,
    Retrier,
    Source,
    listed_version,
    with_read_timeout,
)
from aioresilient._sources.bucket_store import PastTheEnd, make_store, translated
from aioresilient._tasks.group import map_bounded
from aioresilient._tasks.threads import ThreadPool
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError

Meta = Mapping[str, Any]
"""What obstore tells of an object: its `path`, `size` and `e_tag`."""

_PAGE = 1000
_HEADS_AT_ONCE = 16
_PIECE = 256 << 10
"""Bytes that obstore gathers before it wakes the loop."""


class BucketSource(Source):
    def __init__(self, buckets: "Buckets") -> None:
        self._buckets = buckets

    async def list(self, url: str, retrier: Retrier) -> Listing:
        async def request(timeout: float) -> Listing:
            return await with_read_timeout(partial(self._buckets.list, url), timeout, redact(url))

        await self._buckets.store_async(url)
        return await retrier(request, _split(url)[0], redact(url))

    def reader(self, url: str, entry: Entry) -> Reader:
        return self._buckets.reader(url, listed_version(entry, url))


class Buckets:
    """One store for each bucket. `config` maps "s3://bucket" to obstore's options for it alone."""

    def __init__(self, config: Mapping[str, Mapping[str, Any]] | None) -> None:
        self._config = {origin_of(url): options for url, options in (config or {}).items()}
        # A forked child makes its own stores, and must not free those of its parent.
        self._stores: dict[tuple[int, str], Any] = {}
        self._setup = ThreadPool("buckets", 1)

    def store(self, url: str) -> tuple[Any, str]:
        """The store and the key of `url`. The first call for a bucket blocks for a moment.

        Use the store's own methods: after a fork, the functions of `obstore` do not take it.
        """
        bucket, key = _split(url)
        slot = (os.getpid(), bucket)
        if slot not in self._stores:
            self._stores[slot] = make_store(bucket, self._config.get(origin_of(bucket), {}))
        return self._stores[slot], key

    async def store_async(self, url: str) -> tuple[Any, str]:
        """As `store`, without blocking the loop."""
        if (os.getpid(), _split(url)[0]) in self._stores:
            return self.store(url)
        return await self._setup.run(self.store, url)

    async def list(self, url: str, on_page: Callable[[], None] | None = None) -> Listing:
        """List the object that `url` names or, failing that, the objects below it."""
        store, key = await self.store_async(url)
        name, folder = redact(url), file_name(url)
        meta, refusal = None, None
        try:
            meta = await _head(store, key, name) if key and not key.endswith("/") else None
        except AccessDeniedError as error:  # Also S3's answer for no such key, under many policies.
            refusal = error
        # An empty object may only stand for the folder of the same name.
        if meta is None or not meta["size"]:
            try:
                entries = await _list_prefix(store, url, key.strip("/"), on_page or (lambda: None))
            except AccessDeniedError:
                if meta is None:
                    raise
            else:
                if entries:
                    return Listing(folder, entries, single=False)
        if meta is None:
            raise refusal or NotFoundError(f"{name} holds no objects; check the key or prefix")
        return Listing(folder, (_entry(folder, url, meta),), single=True)

    def reader(self, url: str, version: str | None) -> Reader:
        """Read one version of an object: the one with this ETag, or else the first one seen."""
        return _ObjectReader(self, url, version)


def _split(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme.lower()}://{bucket}", key


def _entry(path: str, url: str, meta: Meta) -> Entry:
    return Entry(path=path, urls=(url,), size=meta["size"], version=meta["e_tag"])


async def _head(store: Any, key: str, name: str) -> Meta | None:
    try:
        with translated(name):
            meta: Meta = await store.head_async(key)
    except NotFoundError:
        return None
    return meta


async def _list_prefix(
    store: Any, url: str, prefix: str, on_page: Callable[[], None]
) -> tuple[Entry, ...]:
    name, start = redact(url), len(prefix) + 1 if prefix else 0
    entries: dict[str, Entry] = {}
    seen = 0
    with translated(name):
        async for page in store.list(prefix or None, chunk_size=_PAGE):
            for meta in page:
                path = meta["path"][start:]
                if _is_file(path, meta) and (meta["size"] or path not in entries):
                    entries[path] = _entry(path, join(url, path), meta)
            seen += len(page)
            if len(entries) > MAX_FILES or seen > 2 * MAX_FILES:
                raise ManifestError(
                    f"{name} holds more than {MAX_FILES:,} objects; choose a longer prefix"
                )
            on_page()
    for path in await _folder_markers(store, entries, on_page):
        del entries[path]
    return tuple(entries.values())


def _is_file(path: str, meta: Meta) -> bool:
    hadoop_marker = path.endswith("_$folder$") and not meta["size"]
    return bool(path) and not hadoop_marker and STATE_FOLDER not in path.split("/")


async def _folder_markers(
    store: Any, entries: Mapping[str, Entry], on_page: Callable[[], None]
) -> set[str]:
    """obstore lists the marker `a/` as `a`, so only a request tells it from an empty file."""
    folders: set[str] = set()
    for path in entries:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    empty = {path for path, entry in entries.items() if not entry.size}
    markers, unsure = empty & folders, [entries[path] for path in empty - folders]

    async def ask(entry: Entry) -> None:
        if await _head(store, _split(entry.urls[0])[1], redact(entry.urls[0])) is None:
            markers.add(entry.path)
        on_page()

    await map_bounded(ask, unsure, limit=_HEADS_AT_ONCE)
    return markers


class _ObjectReader:
    def __init__(self, buckets: Buckets, url: str, version: str | None) -> None:
        self.name = printable(url)
        self.host = _split(url)[0]
        self.piece = _PIECE
        self._buckets, self._url, self.version = buckets, url, version

    async def open(self, span: ByteRange | None) -> Reply:
        store, key = await self._buckets.store_async(self._url)
        if span is None:
            return await self._get(store, key, {})
        start, end = span
        try:
            if start < end:
                return await self._get(store, key, {"range": (start, end)})
        except PastTheEnd:
            pass
        with translated(self.name):
            meta = await store.head_async(key)
        self._pin(meta)
        if start < min(end, meta["size"]):
            raise TransientError(f"{self.name} refused a range that it holds")
        return _ObjectReply(self, meta, (start, start), None)

    async def _get(self, store: Any, key: str, options: dict[str, object]) -> Reply:
        if self.version is not None:
            options["if_match"] = self.version
        with translated(self.name):
            result = await store.get_async(key, options=options)
            meta, span = result.meta, result.range
            self._pin(meta)
            return _ObjectReply(self, meta, span, result.stream(min_chunk_size=self.piece))

    def _pin(self, meta: Meta) -> None:
        """The first requests race with no condition, and some servers ignore one."""
        version = meta["e_tag"]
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
