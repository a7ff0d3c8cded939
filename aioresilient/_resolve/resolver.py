"""From the text of a source to a manifest."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.limits import MAX_MANIFEST_BYTES
from aioresilient._model.location import (
    LocalLocation,
    Location,
    RepoLocation,
    locked_to,
    names_link,
    parse_mirror,
    parse_source,
)
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import printable, quoted_list
from aioresilient._model.request import Request, SourceLike, StrPath
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import select
from aioresilient._model.urls import check_url, is_local, redact, scheme_of
from aioresilient._progress.log import logger
from aioresilient._requests.metadata import MetadataRetrier
from aioresilient._resolve.document import read_document
from aioresilient._resolve.hints import explain, warn_if_manifest
from aioresilient._resolve.hub import HubResolver
from aioresilient._resolve.hub_api import SharedHubState
from aioresilient._resolve.locks import pin_of
from aioresilient._resolve.mirrors import at_endpoint, mirrored
from aioresilient._resolve.probe import probe
from aioresilient._sources.base import Listing
from aioresilient._sources.table import SourceTable
from aioresilient._store.placement import CacheSettings, folder_for
from aioresilient._store.retrier import DiskRetrier
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import IntegrityError, ManifestError, TransferError


class Resolver:
    def __init__(
        self,
        request: Request,
        sources: SourceTable,
        retrier: MetadataRetrier,
        disk: DiskRetrier,
        cache: CacheSettings,
        hubs: SharedHubState,
        while_listing: Callable[[], None],
    ) -> None:
        """`while_listing` is called while a download waits for a Hub to list its files."""
        self._request = request
        self._sources = sources
        self._retrier = retrier
        self._disk = disk
        self._cache = cache
        self._hubs = hubs
        self._while_listing = while_listing
        self._reading_pipe = asyncio.Lock()

    async def resolve(self, source: SourceLike, *, probing: bool = False) -> Resolved:
        """`probing` is for a call that is no download.

        It asks a plain URL for its size and version, and opens no connections ahead for files.
        """
        return _with_file_options(self._request, source, await self._resolve(source, probing))

    async def _resolve(self, source: SourceLike, probing: bool) -> Resolved:
        request, endpoint = self._request, self._sources.hub.endpoint
        if isinstance(source, Manifest):
            if request.checksums is not None:
                raise ManifestError("a manifest and a checksum list both name the files; give one")
            return await self._resolve_manifest(source)
        if request.checksums is not None:
            if isinstance(source, str) and not scheme_of(source.strip()):
                _check_base(source, endpoint)
            base = _url_or_path(request, source)
            return await self._choose(await self._list_by_checksums(base, request.checksums), base)
        location = parse_source(source, revision=request.revision, endpoint=endpoint)
        text = str(source).strip()
        try:
            return await self._resolve_location(location, text, probing)
        except TransferError as error:
            cwd = request.cwd if "local" in request.source_kinds else None
            better = await disk_threads.run(explain, error, text, location, cwd)
            if better is None:
                raise
            raise better from None

    async def _resolve_location(self, location: Location, text: str, probing: bool) -> Resolved:
        request = self._request
        if isinstance(location, RepoLocation):
            parts = self._sources, self._retrier, self._disk, self._cache, self._hubs
            link, meanwhile = names_link(text), None if probing else self._while_listing
            hub = HubResolver(location, request, *parts, link=link, while_listing=meanwhile)
            return await hub.resolve()
        url = (
            request.absolute(location.path) if isinstance(location, LocalLocation) else location.url
        )
        listing = await self._list(url, probing)
        if listing.single and not request.one_file:
            await warn_if_manifest(url)
        return await self._choose(listing, url)

    async def _resolve_manifest(self, manifest: Manifest) -> Resolved:
        files, hub, locked = manifest.files, self._sources.hub, locked_to(manifest.source)
        # Offline, no Hub is asked, whichever it was that the lock was made at.
        if locked is not None and (hub.is_chosen or hub.offline):
            files = await disk_threads.run(at_endpoint, files, locked, hub.endpoint)
        resolved = await self._choose(Listing(manifest.name or "", files, False), manifest.source)
        resolved = replace(resolved, ref=manifest.ref)
        if locked is None or not self._request.to_cache:
            return resolved
        return replace(resolved, pin=pin_of(resolved, locked, self._request))

    async def _list(self, url: str, probing: bool) -> Listing:
        request, sources = self._request, self._sources
        listing = await sources.of(url).list(url, self._retrier)
        if not listing.single:
            if request.to is not None and is_local(url):
                return await disk_threads.run(_without_destination, request, listing, url)
            return listing
        [entry] = listing.entries
        # Mirrors may stand in for a URL that is down.
        if probing and entry.size is None and not request.mirrors:
            entry = await probe(entry, sources.required_urls(entry)[0], sources, self._retrier)
            entry = entry if entry.split else replace(entry, version=None)  # It is a weak one.
        return replace(listing, entries=(entry,))

    async def _list_by_checksums(self, base: str, checksums: StrPath) -> Listing:
        from aioresilient._resolve.checksums import list_by_checksums

        url, data = await self._read_checksums(checksums)
        source, several = self._sources.of(base), len(self._request.sources) > 1
        return await list_by_checksums(base, url, data, source, self._retrier, several=several)

    async def _read_checksums(self, checksums: StrPath) -> tuple[str, bytes]:
        """Its URL and its content."""
        from aioresilient._resolve.pipes import is_pipe, read_pipe

        name, piped = os.fspath(checksums), self._request.piped
        url = _url_or_path(self._request, checksums)
        async with self._reading_pipe:
            if name not in piped and is_local(url) and await disk_threads.run(is_pipe, url):
                piped[name] = await read_pipe(url, limit=MAX_MANIFEST_BYTES)
        if name in piped:
            return name, piped[name]
        source = self._sources.of(url)
        return url, await read_document(url, source, self._retrier, limit=MAX_MANIFEST_BYTES)

    async def _choose(self, listing: Listing, source: str | None) -> Resolved:
        if listing.single and not self._request.all_mirrors:
            return _chosen(self._request, listing, source)
        return await disk_threads.run(_chosen, self._request, listing, source)


def _with_file_options(request: Request, source: SourceLike, resolved: Resolved) -> Resolved:
    """Apply the options that are for a single file."""
    files = resolved.manifest.files
    name = redact(resolved.manifest.source or "the source")
    if request.one_file and not (
        resolved.single or (isinstance(source, Manifest) and len(files) == 1)
    ):
        raise ManifestError(f"{name} is not one file; use prefetch for it")
    if request.sha256 is not None and len(files) != 1:
        raise ManifestError(f"{name} holds {len(files):,} files; give sha256 only for a single one")
    if request.sha256 is None:
        return resolved
    digest, listed = Digest.parse("sha256", request.sha256), files[0].digest
    if listed is not None and listed.algorithm == "sha256" and listed != digest:
        raise IntegrityError(
            f"{printable(files[0].path)} has {listed} and not {digest}; check the revision"
        )
    if listed == digest:
        return resolved
    if resolved.pin is not None and request.to is None and not request.one_file:
        raise ManifestError(
            f"the cache checks {files[0].path} by its git hash; drop sha256, or give a destination"
        )
    if request.checksums is not None:
        logger.warning("The checksum list is ignored: %s is checked by its SHA-256", name)
    checked = replace(resolved.manifest, files=(replace(files[0], digest=digest),))
    return replace(resolved, manifest=checked)


def _without_destination(request: Request, listing: Listing, path: str) -> Listing:
    """A destination inside its source would be copied into itself, one level deeper each run."""
    folders = folder_for(request, listing.name), request.absolute(request.to or ".")
    inside = tuple(
        os.path.relpath(os.path.realpath(folder), os.path.realpath(path)) + "/"
        for folder in folders
    )
    entries = tuple(entry for entry in listing.entries if not entry.path.startswith(inside))
    return Listing(listing.name, entries, single=False)


def _check_base(text: str, endpoint: str) -> None:
    source = parse_source(text, endpoint=endpoint)
    if isinstance(source, RepoLocation):
        raise ManifestError(
            f"{source.repo} is on the Hub, which gives its own digests; drop the checksum list, "
            "or write a local folder with a leading ./"
        )


def _url_or_path(request: Request, text: StrPath) -> str:
    """A URL as it stands, or else an absolute path."""
    url = text.strip() if isinstance(text, str) else os.fspath(text)
    if scheme_of(url) == "file":
        url = parse_mirror(url).base
    check_url(url)
    return request.absolute(url) if is_local(url) else url


def _chosen(request: Request, listing: Listing, source: str | None) -> Resolved:
    entries: Sequence[Entry] = select(
        listing.entries,
        include=request.include,
        exclude=request.exclude,
        weights=request.weights,
        what=redact(source or listing.name or "the manifest"),
    )
    if unfinished := [entry.path for entry in entries if entry.path in listing.unfinished]:
        raise IntegrityError(
            f"the upload of {quoted_list(unfinished)} to {redact(source or '')} is unfinished; "
            "wait for it, or run it again"
        )
    entries = mirrored(request, entries, single=listing.single, repository=locked_to(source))
    manifest = Manifest(entries, name=listing.name or None, source=source)
    return Resolved(manifest, single=listing.single, listed=tuple(listing.entries))
