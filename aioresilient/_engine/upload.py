"""An upload: the same transfer as a download, with a bucket as its destination."""

import os
import re
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from aioresilient._engine.manifest import ManifestTransfer, SharedLimits
from aioresilient._engine.operation import Operation
from aioresilient._engine.single_flight import SingleFlight
from aioresilient._engine.sinks.bucket.clean import AbortedUploads, clean_prefixes
from aioresilient._engine.sinks.bucket.destination import BucketDestination
from aioresilient._engine.sinks.bucket.s3 import S3Store
from aioresilient._engine.sinks.bucket.store import LARGEST_FILE, ObjectStore
from aioresilient._engine.transfer import transfer
from aioresilient._model.entry import Entry
from aioresilient._model.events import FilesListed, SourcesResolved
from aioresilient._model.location import locked_to
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import check_path, quoted
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import path_filter
from aioresilient._model.settings import Settings
from aioresilient._model.uploaded import Scope
from aioresilient._model.urls import BUCKET_SCHEMES, check_url, redact, scheme_of
from aioresilient._progress.log import logger
from aioresilient._requests.retrying import RequestLimits
from aioresilient._requests.sending import Sender
from aioresilient._retry.limit import limits_concurrency
from aioresilient._sources.clients import Clients
from aioresilient._store.placement import cached_blobs
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import ManifestError

_LONGEST_KEY = 1024
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class BucketOperation:
    """One call that writes to a bucket."""

    def __init__(
        self, call: Operation, url: str, settings: Settings, clients: Clients, limits: RequestLimits
    ) -> None:
        """`limits` has slots of its own, so no part waits for a read that waits for it."""
        self._call, self._settings, self._clients = call, settings, clients
        self._bucket, self._key = _split(url)
        self._send = Sender(limits, self._bucket, call.tracker.general)

    async def upload(self) -> Manifest:
        """Unlike a download, it does not list again when its source changes: that is an error."""
        call = self._call
        opened: list[BucketDestination] = []

        async def resolve(_: object) -> Resolved:
            # With probing, since a file's size sets its parts'.
            [resolved] = call.request.resolved or await call.resolve()
            call.tracker.emit(SourcesResolved((resolved,)))
            return resolved

        async def open_destinations(resolved: list[Resolved]) -> list[ManifestTransfer]:
            opened.append(destination := await self.destination(store, *resolved))
            call.tracker.emit(FilesListed(destination.entries))
            return [ManifestTransfer(destination, call.sources, self._read_limits(), call.tracker)]

        async with aclosing(await self.open_store()) as store:
            await transfer(call.request.sources, resolve, open_destinations)
        return opened[0].manifest

    async def clean(self) -> AbortedUploads:
        if scheme_of(self._bucket) != "s3":
            raise ManifestError(
                f"unfinished uploads to {self._bucket} cannot be listed; "
                "leave them to the bucket's lifecycle rules"
            )
        prefixes = [_as_folder(self._key)]
        if (single := _file_scope(self._key)).file:
            prefixes.append(single.state)
        async with aclosing(await S3Store.open(self._bucket, self._settings, self._send)) as store:
            return await clean_prefixes(store, prefixes)

    async def open_store(self) -> ObjectStore:
        if scheme_of(self._bucket) == "s3":
            return await S3Store.open(self._bucket, self._settings, self._send)
        from aioresilient._engine.sinks.bucket.obstore_store import ObstoreStore

        return ObstoreStore((await self._clients.buckets.locate(self._bucket))[0], self._send)

    async def destination(self, store: ObjectStore, resolved: Resolved) -> BucketDestination:
        request, manifest = self._call.request, resolved.locked()
        scope, entries = Scope(_as_folder(self._key)), manifest.files
        if resolved.single:
            root, name = _file_scope(self._key)
            name = name or entries[0].path.rpartition("/")[2]
            scope, entries = Scope(root, name), (replace(entries[0], path=name),)
            if request.delete:
                logger.warning("delete is ignored: a single file leaves no others behind")
        for entry in entries:
            self._check(entry, scope)
        return BucketDestination(
            store,
            scope,
            redact(manifest.source or manifest.name or "the manifest"),
            entries,
            self._call.sources,
            cached=await disk_threads.run(self._cached, resolved, entries),
            is_chosen=self._chooser(resolved),
            fresh=request.fresh,
            delete=request.delete,
        )

    def _check(self, entry: Entry, scope: Scope) -> None:
        name, bucket, key = quoted(entry.path), f"{self._bucket}/", scope.root + entry.path
        if (entry.size or 0) > LARGEST_FILE:
            raise ManifestError(f"{name} is larger than the limit of 5 TiB; split it")
        if len(key.encode()) > _LONGEST_KEY:
            raise ManifestError(f"{name} would have a key of over 1,024 bytes; shorten the prefix")
        if _CONTROL.search(key):  # obstore, which every download lists through, refuses these.
            raise ManifestError(
                f"the key {quoted(key)} has a control character, so it could not be downloaded; "
                "rename or exclude it"
            )
        if entry.urls[0].startswith(bucket) and scope.covers(entry.urls[0].removeprefix(bucket)):
            raise ManifestError(f"{name} is inside the destination; choose another prefix")

    def _chooser(self, resolved: Resolved) -> Callable[[str], bool]:
        """Whether this call would upload a file of that path, if the source had one."""
        request = self._call.request
        chosen = path_filter(request.include, request.exclude, resolved.all_paths)
        repo = locked_to(resolved.manifest.source)
        folder = _as_folder(repo.path if repo else "")
        return lambda path: path.startswith(folder) and chosen(path)

    def _cached(self, resolved: Resolved, entries: tuple[Entry, ...]) -> dict[str, str]:
        """Where the Hugging Face cache has some of the files."""
        if (blobs := cached_blobs(self._call.request, resolved, self._call.cache)) is None:
            return {}
        paths = {entry.path: f"{blobs}/{entry.digest.hex}" for entry in entries if entry.digest}
        return {path: blob for path, blob in paths.items() if os.path.isfile(blob)}

    def _read_limits(self) -> SharedLimits:
        """No other call can copy what went to a bucket, so none joins these transfers."""
        shared = self._call.shared
        requests = shared.requests
        if limits_concurrency(requests.policy.limit):
            # A read that waits for room would hold the turn that its part needs.
            requests = replace(requests, policy=replace(requests.policy, limit=None))
        return replace(shared, requests=requests, single_flight=SingleFlight())


def _split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    url = url.strip()
    if (scheme := scheme_of(url)) not in BUCKET_SCHEMES:
        raise ManifestError(
            f"{quoted(redact(url))} is not in a bucket; write s3://bucket/prefix/ (or gs:// or "
            "az://), or use get or prefetch to copy to a folder"
        )
    check_url(url)
    bucket, _, key = url.partition("://")[2].partition("/")
    if key:
        check_path(key.removesuffix("/"), "the destination")
    return f"{scheme}://{bucket}", key


def _file_scope(key: str) -> Scope:
    root, slash, name = key.rpartition("/")
    return Scope(root + slash, name)


def _as_folder(key: str) -> str:
    return key if key.endswith("/") or not key else f"{key}/"
