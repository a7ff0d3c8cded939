"""One file of an upload: whether the bucket has it, and which sink takes it if not."""

import hashlib
from collections.abc import Collection

from aioresilient._engine.sinks.base import Sink
from aioresilient._engine.sinks.bucket.multipart import HASH_STEP, MultipartSink
from aioresilient._engine.sinks.bucket.prefix import Prefix
from aioresilient._engine.sinks.bucket.store import (
    SMALLEST_PART,
    LargeFile,
    Payload,
    Upload,
    as_destination_failure,
    part_size,
)
from aioresilient._engine.sinks.memory import MemorySink
from aioresilient._engine.sinks.window import MemoryBudget, Window
from aioresilient._model.entry import SMALL, Entry
from aioresilient._model.uploaded import Label, StoredFile, short_hash
from aioresilient._model.urls import is_local, without_signature
from aioresilient._progress.counters import Counters
from aioresilient._sources.base import Reader
from aioresilient._store.layout import ContentId
from aioresilient._tasks.pools import hash_threads


def source_of(entry: Entry) -> str:
    """A name for the file's bytes that needs no reading of them. Empty if nothing is that sure."""
    if entry.digest is not None:
        return short_hash(str(entry.digest))
    url, version = entry.urls[0], entry.version
    # A probe turns `split` off for a weak validator.
    if version and entry.split and len(entry.urls) == 1 and not is_local(url):
        return short_hash(f"{without_signature(url)} {entry.size} {version}")
    return ""


def is_large(entry: Entry) -> bool:
    return entry.size is None or entry.size > SMALLEST_PART


def is_rereadable(entry: Entry) -> bool:
    return len(entry.urls) == 1 and is_local(entry.urls[0])


def least_memory(entry: Entry) -> int:
    if is_large(entry):
        return HASH_STEP if is_rereadable(entry) else part_size(entry.size)
    size = entry.size or 0
    return 2 * size if size <= SMALL else size  # The smallest are read into a buffer of their own.


class BucketClaim:
    """A `FileClaim`, and the `Target` of its sinks. The bucket has no locks."""

    known: ContentId | None = None
    unfinished: Collection[str] = ()
    paths: tuple[str, ...] = ()

    def __init__(
        self,
        prefix: Prefix,
        entry: Entry,
        counters: Counters,
        memory: MemoryBudget,
        local: Reader | None,
    ) -> None:
        self.result: StoredFile | None = None
        self.counters = counters
        self.local = local
        self.expected = entry.digest
        self.part_size = part_size(entry.size)
        self.hash_first = False
        self._prefix, self._store, self._entry, self._memory = prefix, prefix.store, entry, memory
        self._key = prefix.key(entry.path)
        self._url = f"{self._store.url}/{self._key}"
        self._source = source_of(entry)
        found = prefix.objects.get(entry.path)
        self._found = found if found and found.size == entry.size else None
        """The object that may be this file already."""
        self._is_from_source = False

    @property
    def present(self) -> bool:
        return self.result is not None

    async def look(self) -> None:
        """An interrupted call leaves whole objects that no manifest lists."""
        digest = self._entry.digest
        if not is_large(self._entry):
            return
        self._is_from_source = bool(self._source) and await self._has_label(self._source)
        if self._is_from_source and digest is not None and digest.algorithm == "sha256":
            self._keep(digest.hex)
        # Where parts cannot be resumed, the object's label has to hold its SHA-256.
        worth_comparing = self._found is not None or not self._store.resumes_parts
        self.hash_first = self._is_from_source or (self.local is not None and worth_comparing)

    async def resume(self, identity: str) -> Sink | None:
        """The bytes are wanted again even so, for the hashes. The sink skips what is stored."""
        return None

    async def create(self, content: ContentId, size: int | None) -> Sink:
        if not is_large(self._entry):
            return MemorySink(content, size, self.expected, publish=self._put)
        window = Window(self._memory, least_memory(self._entry), size)
        return MultipartSink(self, content, size, window)

    async def is_stored(self, sha256: str, etag: str) -> bool:
        if self._found is None:
            return False
        if listed := self._prefix.intact(self._entry.path):
            return listed.sha256 == sha256 or self._is_from_source
        same = self._is_from_source or self._found.etag == etag
        return same or await self._has_label(self._source_given(sha256))

    async def start_upload(self, sha256: str | None) -> Upload:
        prefix, path = self._prefix, self._entry.path
        await prefix.before_change()
        # An upload's label is fixed at its start, so it can go on only for the same source.
        source = self._source if self._store.resumes_parts else self._source_given(sha256)
        label = Label(short_hash(self._url), source)
        file = LargeFile(
            prefix.scope, path, label, self.part_size, prefix.records, prefix.completed
        )
        return self._store.upload(file)

    async def publish(self, upload: Upload | None, size: int, sha256: str) -> None:
        if upload is None:
            self._keep(sha256)
            return
        await self._prefix.before_change()
        self.result = StoredFile(size, sha256, await upload.complete(), self._source)

    async def _put(self, data: bytearray, content: ContentId) -> None:
        sha256, md5 = await hash_threads.run(_hashes, data) if len(data) > SMALL else _hashes(data)
        with as_destination_failure():
            if await self.is_stored(sha256, md5.hex()):
                self._keep(sha256)
                return
            await self._prefix.before_change()
            label = Label(short_hash(self._url), self._source_given(sha256))
            payload = Payload.of([data], self.counters, md5)
            etag = await self._store.put(self._key, payload, str(label))
        self.result = StoredFile(len(data), sha256, etag, self._source)

    def _keep(self, sha256: str) -> None:
        assert self._found is not None
        self.result = StoredFile(self._found.size, sha256, self._found.etag, self._source)

    def _source_given(self, sha256: str | None) -> str:
        return self._source or (short_hash(f"sha256:{sha256}") if sha256 else "")

    async def _has_label(self, source: str) -> bool:
        if self._found is None:
            return False
        now = await self._store.head(self._key)
        label = Label.parse(now.metadata, self._url) if now else None
        return bool(now and label and (label.source, now.etag) == (source, self._found.etag))


def _hashes(data: bytearray) -> tuple[str, bytes]:
    """Its SHA-256 in hex, and its MD5."""
    md5 = hashlib.md5(data, usedforsecurity=False)
    return hashlib.sha256(data).hexdigest(), md5.digest()
