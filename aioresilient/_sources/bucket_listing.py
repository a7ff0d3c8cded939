"""Listing an object or a prefix. Each page is retried by itself, from the last key that came."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any, TypeVar

from aioresilient._model.entry import Entry
from aioresilient._model.limits import MAX_FILES
from aioresilient._model.paths import STATE_FOLDER
from aioresilient._model.urls import file_name, join, redact
from aioresilient._sources.base import Listing, Retrier, retried
from aioresilient._sources.bucket_errors import UnsupportedKey
from aioresilient._sources.bucket_store import BucketStore, threads
from aioresilient._sources.s3_api import S3Api
from aioresilient._tasks.group import map_bounded
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError

T = TypeVar("T")
Meta = Mapping[str, Any]
"""What obstore tells of an object: its `path`, `size` and `e_tag`."""

_PAGE = 1000
_HEADS_AT_ONCE = 16


class BucketLister:
    """Lists the object that `url` names or, failing that, the objects below it."""

    def __init__(self, bucket: BucketStore, url: str, key: str, retrier: Retrier) -> None:
        self._bucket, self._url, self._key, self._retrier = bucket, url, key, retrier
        self._name = redact(url)

    async def run(self) -> Listing:
        key, folder = self._key, file_name(self._url)
        meta, refusal = None, None
        try:
            meta = await self._head(key) if key and not key.endswith("/") else None
        except AccessDeniedError as error:  # Also S3's answer for no such key, under many policies.
            refusal = error
        # An empty object may only stand for the folder of the same name.
        if meta is None or not meta["size"]:
            try:
                listing = await self._list_prefix(f"{key.strip('/')}/".lstrip("/"), folder)
            except AccessDeniedError:
                if meta is None:
                    raise
            else:
                if listing.entries:
                    return listing
        if meta is None:
            raise refusal or NotFoundError(
                f"{self._name} holds no objects; check the key or prefix"
            )
        return Listing(folder, (_entry(folder, self._url, meta),), single=True)

    async def _retried(self, request: Callable[[Callable[[], None]], Awaitable[T]]) -> T:
        return await retried(self._retrier, request, self._bucket.url, self._name)

    async def _head(self, key: str) -> Meta | None:
        async def request(_: object) -> Meta | None:
            try:
                meta: Meta = await self._bucket.call(self._name, lambda s: s.head_async(key))
            except NotFoundError:
                return None
            return meta

        return await self._retried(request)

    async def _list_prefix(self, prefix: str, name: str) -> Listing:
        pager = _Pager(self._bucket, prefix, self._name)
        while await self._retried(pager.read_page):
            pass
        files = {key: meta for key, meta in pager.objects.items() if _is_file(key[len(prefix) :])}
        if len(files) > MAX_FILES:
            raise _too_many(self._name)
        markers = await self._folder_markers(files, unsure=pager.maybe_markers)
        paths = {key[len(prefix) :]: meta for key, meta in files.items() if key not in markers}
        entries = tuple(_entry(path, join(self._url, path), meta) for path, meta in paths.items())
        listing = Listing(name, entries, single=False)
        if state := [key for key in pager.objects if STATE_FOLDER in key]:
            from aioresilient._sources.bucket_uploads import UploadChecker

            listing = await UploadChecker(self._bucket, prefix, self._retrier).check(listing, state)
        return replace(listing, entries=tuple(filterfalse(_is_hadoop_marker, listing.entries)))

    async def _folder_markers(self, files: Mapping[str, Meta], unsure: set[str]) -> set[str]:
        """obstore lists the marker `a/` as `a`, so only a request tells it from an empty file."""
        folders: set[str] = set()
        for key in files:
            while (key := key.rpartition("/")[0]) and key not in folders:
                folders.add(key)
        empty = {key for key, meta in files.items() if not meta["size"]}
        to_ask = list((empty & unsure) - folders)
        found = await map_bounded(self._head, to_ask, limit=_HEADS_AT_ONCE)
        return (empty & folders) | {
            key for key, meta in zip(to_ask, found, strict=True) if not meta
        }


class _Pager:
    """The objects under a prefix. What has come is kept when a request fails."""

    def __init__(self, bucket: BucketStore, prefix: str, name: str) -> None:
        self.objects: dict[str, Meta] = {}
        self.maybe_markers: set[str] = set()
        self._bucket, self._prefix, self._name = bucket, prefix, name
        self._batches: AsyncIterator[Sequence[Meta]] | None = None
        self._batch_size = _PAGE
        self._failed = self._through_botocore = False
        self._received = 0
        self._last_key = ""
        # S3's directory buckets list in no order, so they cannot go on from a key.
        self._ordered = not bucket.url.endswith("--x-s3")

    async def read_page(self, on_data: Callable[[], None]) -> bool:
        """One try. False at the end of the listing."""
        try:
            return await self._bucket.call(self._name, lambda store: self._read(store, on_data))
        except UnsupportedKey:
            # obstore fails a whole page for one such key, which the user may not even want.
            aws = self._bucket.aws
            if aws is None or not (aws.keys or aws.unsigned):
                raise
            self._through_botocore = True
            return True

    async def _read(self, store: Any, on_data: Callable[[], None]) -> bool:
        # After a failure, one new key ends the try, so that progress resets the count of retries.
        wanted = 1 if self._failed else _PAGE
        goal = len(self.objects) + wanted
        try:
            self._batches = self._batches or self._open(store)
            while len(self.objects) < goal:
                if (batch := await anext(self._batches, None)) is None:
                    return False
                self._add(batch)
                on_data()
        except BaseException:
            # obstore loses the batch that it was gathering, which may span many of the server's
            # pages. So keys are taken one by one, until a whole page has come without a failure.
            self._batches, self._batch_size, self._failed = None, 1, True
            raise
        if self._batch_size < wanted and self._ordered and not self._through_botocore:
            self._batches, self._batch_size = None, _PAGE
        self._failed = False
        return True

    def _open(self, store: Any) -> AsyncIterator[Sequence[Meta]]:
        after, self._received = self._last_key if self._ordered else "", len(self.objects)
        if self._through_botocore:
            return self._pages_from_botocore(after)
        batches: AsyncIterator[Sequence[Meta]] = store.list(
            self._prefix or None, offset=after or None, chunk_size=self._batch_size
        )
        return batches

    async def _pages_from_botocore(self, after: str) -> AsyncIterator[Sequence[Meta]]:
        assert self._bucket.aws is not None
        api, token = S3Api(self._bucket.name, self._bucket.aws), None
        while True:
            page, token = await threads.run(api.list_page, self._prefix, after, token)
            yield [meta for meta in page if not meta["path"].endswith("/")]
            if token is None:
                return

    def _add(self, batch: Sequence[Meta]) -> None:
        for meta in batch:
            key, size = meta["path"], meta["size"]
            # A folder marker has lost its slash, and so seems out of order.
            if size and key < self._last_key and key not in self.objects:
                self._ordered = False
            self._last_key = max(self._last_key, key)
            if size or key not in self.objects:
                self.objects[key] = meta
            if not (size or self._through_botocore):
                self.maybe_markers.add(key)
        self._received += len(batch)
        if self._received > 2 * MAX_FILES:
            raise _too_many(self._name)


def _entry(path: str, url: str, meta: Meta) -> Entry:
    return Entry(path=path, urls=(url,), size=meta["size"], version=meta["e_tag"])


def _is_file(path: str) -> bool:
    return bool(path) and STATE_FOLDER not in path.casefold().split("/")


def _is_hadoop_marker(entry: Entry) -> bool:
    """One that an upload's manifest lists has a digest, and is a file."""
    return entry.path.endswith("_$folder$") and not (entry.size or entry.digest)


def _too_many(name: str) -> ManifestError:
    return ManifestError(f"{name} holds more than {MAX_FILES:,} objects; choose a longer prefix")
