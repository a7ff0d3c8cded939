"""Holding a listed prefix to the manifests that uploads have left in it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.paths import printable, quoted_list
from aioresilient._model.uploaded import (
    MANIFEST,
    METADATA_NAME,
    UNFINISHED,
    Label,
    Scope,
    StoredFile,
    StoredManifest,
    decode_paths,
    parse_state_key,
)
from aioresilient._progress.log import logger
from aioresilient._sources.base import Listing, Retrier, retried
from aioresilient._sources.bucket_store import BucketStore
from aioresilient._tasks.group import map_bounded
from aioresilient.errors import IntegrityError, NotFoundError

T = TypeVar("T")

_AT_ONCE = 64


class UploadChecker:
    """An object that differs from its manifest is another tool's, unless it has our label.

    With that label, an upload has written it and never came to its own manifest.
    """

    def __init__(self, bucket: BucketStore, prefix: str, retrier: Retrier) -> None:
        self._bucket, self._prefix, self._retrier = bucket, prefix, retrier

    async def check(self, listing: Listing, state_keys: Sequence[str]) -> Listing:
        state = list(filter(None, map(parse_state_key, state_keys)))
        unfinished = [scope for scope, name in state if name == UNFINISHED]
        if Scope(self._prefix) in unfinished:
            raise IntegrityError(
                f"the upload to {self._name(self._prefix)} is unfinished; "
                "wait for it, or run it again"
            )
        finished = [scope for scope, name in state if name == MANIFEST]
        manifests = await map_bounded(self._read_manifest, finished, limit=_AT_ONCE)
        listed: dict[str, list[StoredFile]] = {}
        for scope, manifest in zip(finished, manifests, strict=True):
            for path, file in manifest.files.items():
                listed.setdefault(scope.root + path, []).append(file)
        superseded = {
            (scope.root + path, etag)
            for scope, manifest in zip(finished, manifests, strict=True)
            for path, etag in manifest.superseded.items()
        }
        folders = tuple(scope.root for scope in finished if scope.file is None)

        entries = {self._prefix + entry.path: entry for entry in listing.entries}
        # Files that are yet to come count too, or the folders of other ranks would pass as whole.
        for keys in await map_bounded(self._announced, unfinished, limit=_AT_ONCE):
            for key in keys - entries.keys():
                path = key.removeprefix(self._prefix)
                entries[key] = Entry(path=path, urls=(f"{self._bucket.url}/{key}",))
        refused = {key for scope in unfinished for key in entries if scope.covers(key)}
        unexplained = []
        for key, entry in entries.items():
            if same := _same_object(entry, listed.get(key, ())):
                entries[key] = replace(entry, digest=Digest("sha256", same.sha256))
            elif key not in refused and (key in listed or key.startswith(folders)):
                unexplained.append(key)
        labels = await map_bounded(self._label, unexplained, limit=_AT_ONCE)
        ours = {key for key, label in zip(unexplained, labels, strict=True) if label}
        refused |= ours & listed.keys()
        # An upload also lists an object that it finds in place, and that has no label of ours.
        ours |= {k for k in unexplained if (k, (entries[k].version or "").strip('"')) in superseded}
        left_out = ours - listed.keys()

        self._warn(left_out, "Left out, as the last upload to %s did not list them: %s")
        self._warn(listed.keys() - entries.keys(), "Deleted from %s since the upload: %s")
        changed = (listed.keys() & unexplained) - ours
        self._warn(changed, "Changed in %s since the upload, so not checked by SHA-256: %s")
        return replace(
            listing,
            entries=tuple(entry for key, entry in entries.items() if key not in left_out),
            unfinished=frozenset(entries[key].path for key in refused),
        )

    async def _read_manifest(self, scope: Scope) -> StoredManifest:
        key = scope.state + MANIFEST
        return StoredManifest.decode(await self._read(key), self._name(key))

    async def _announced(self, scope: Scope) -> set[str]:
        try:
            data = await self._read(key := scope.state + UNFINISHED)
        except NotFoundError:  # It has finished, but only after the listing.
            data = await self._read(key := scope.state + MANIFEST)
        return {scope.root + path for path in decode_paths(data, self._name(key))}

    async def _read(self, key: str) -> bytes:
        async def read(store: Any, on_data: Callable[[], None]) -> bytes:
            data = bytearray()
            async for piece in (await store.get_async(key)).stream(min_chunk_size=1):
                data += piece
                on_data()
            return bytes(data)

        return await self._request(key, read)

    async def _label(self, key: str) -> Label | None:
        async def head(store: Any, _: object) -> Any:  # `head_async` leaves the metadata out.
            return (await store.get_async(key, options={"head": True})).attributes

        try:
            metadata = await self._request(key, head)
        except NotFoundError:  # It matters only if the file is chosen, whose read will say so.
            return None
        return Label.parse(metadata.get(METADATA_NAME), f"{self._bucket.url}/{key}")

    async def _request(
        self, key: str, request: Callable[[Any, Callable[[], None]], Awaitable[T]]
    ) -> T:
        bucket, name = self._bucket, self._name(key)

        def call(on_data: Callable[[], None]) -> Awaitable[T]:
            return bucket.call(name, lambda store: request(store, on_data))

        return await retried(self._retrier, call, bucket.url, name)

    def _warn(self, keys: set[str], message: str) -> None:
        if keys:
            paths = sorted(key.removeprefix(self._prefix) for key in keys)
            logger.warning(message, self._name(self._prefix), quoted_list(paths))

    def _name(self, key: str) -> str:
        return printable(f"{self._bucket.url}/{key}")


def _same_object(entry: Entry, files: Sequence[StoredFile]) -> StoredFile | None:
    etag = (entry.version or "").strip('"')
    return next((file for file in files if (file.size, file.etag) == (entry.size, etag)), None)
