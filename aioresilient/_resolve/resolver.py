"""From the text of a source to a manifest."""

import os
from collections.abc import Sequence
from dataclasses import replace

from aioresilient._engine.context import Context
from aioresilient._engine.kit import disk_threads, readers
from aioresilient._engine.spans import read_whole
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.limits import MAX_MANIFEST_BYTES
from aioresilient._model.location import (
    BucketLocation,
    HttpLocation,
    LocalLocation,
    RepoLocation,
    locked_to,
    names_link,
    parse_mirror,
    parse_source,
)
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import printable
from aioresilient._model.request import Request, SourceLike
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import select
from aioresilient._model.urls import HTTP_SCHEMES, file_name, is_local, redact, scheme_of
from aioresilient._requests.retrying import Errand, while_heard
from aioresilient._resolve.hub import resolve_hub
from aioresilient._resolve.mirrors import mirrored
from aioresilient._resolve.probe import probe
from aioresilient._sources.base import Listing
from aioresilient._store.destination import folder_for
from aioresilient.errors import IntegrityError, ManifestError, NotFoundError


async def resolve(context: Context, source: SourceLike, *, probing: bool = False) -> Resolved:
    """`probing` asks a plain URL for its size and version, which a download learns by itself."""
    resolved = await _resolve(context, source, probing)
    request, files = context.request, resolved.manifest.files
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
    manifest = resolved.manifest
    checked = Manifest(
        [replace(files[0], digest=digest)], name=manifest.name, source=manifest.source
    )
    return replace(resolved, manifest=checked)


async def _resolve(context: Context, source: SourceLike, probing: bool) -> Resolved:
    request = context.request
    if isinstance(source, Manifest):
        if request.checksums is not None:
            raise ManifestError("a manifest and a checksum list both name the files; give one")
        return await _choose(
            context, Listing(source.name or "", source.files, False), source.source
        )
    if request.checksums is not None:
        if isinstance(source, str) and not scheme_of(source.strip()):
            _check_base(source, context)
        base = _place(context, source)
        return await _choose(context, await _listed_by_checksums(context, base), base)
    match parse_source(source, revision=request.revision, endpoint=context.endpoint):
        case RepoLocation() as repository:
            return await _resolve_repository(context, repository, str(source).strip())
        case HttpLocation(url):
            entry = Entry(path=file_name(url), urls=(url,))
            if probing and not request.mirrors:  # Mirrors may stand in for a URL that is down.
                entry = await probe(context, entry, context.places(entry)[0].url)
            return await _choose(context, Listing(entry.path, (entry,), True), url)
        case BucketLocation(url):
            return await _choose(context, await _list_bucket(context, url), url)
        case LocalLocation(path):
            path = request.absolute(path)
            listing = await _list_local(context, path)
            if request.to is not None and not listing.single:
                listing = await disk_threads.run(_without_destination, request, listing, path)
            return await _choose(context, listing, path)


async def _resolve_repository(context: Context, repository: RepoLocation, text: str) -> Resolved:
    try:
        return await resolve_hub(context, repository, link=names_link(text))
    except NotFoundError as error:
        if await disk_threads.run(os.path.exists, os.path.join(context.request.cwd, text)):
            raise NotFoundError(f"{error}; for the local path, write ./{text}") from None
        raise


def _without_destination(request: Request, listing: Listing, path: str) -> Listing:
    """A destination inside its source would be copied into itself, one level deeper each run."""
    destination = os.path.realpath(folder_for(request, listing.name))
    inside = os.path.relpath(destination, os.path.realpath(path)) + "/"
    entries = tuple(entry for entry in listing.entries if not entry.path.startswith(inside))
    return Listing(listing.name, entries, single=False)


def _check_base(text: str, context: Context) -> None:
    source = parse_source(text, endpoint=context.endpoint)
    if isinstance(source, RepoLocation):
        raise ManifestError(
            f"{source.repo} is on the Hub, which gives its own digests; drop the checksum list, "
            "or write a local folder with a leading ./"
        )


def _place(context: Context, text: str | os.PathLike[str]) -> str:
    """A URL as it stands, or else an absolute path."""
    place = text.strip() if isinstance(text, str) else os.fspath(text)
    if scheme_of(place) == "file":
        place = parse_mirror(place).base
    return context.request.absolute(place) if is_local(place) else place


async def _choose(context: Context, listing: Listing, source: str | None) -> Resolved:
    if listing.single and not context.request.mirrors:
        return _chosen(context.request, listing, source)
    return await disk_threads.run(_chosen, context.request, listing, source)


def _chosen(request: Request, listing: Listing, source: str | None) -> Resolved:
    entries: Sequence[Entry] = select(
        listing.entries,
        include=request.include,
        exclude=request.exclude,
        weights=request.weights,
        what=redact(source or listing.name or "the manifest"),
    )
    entries = mirrored(request, entries, single=listing.single, repository=locked_to(source))
    return Resolved(
        Manifest(entries, name=listing.name or None, source=source), None, listing.single
    )


async def _list_local(context: Context, path: str) -> Listing:
    from aioresilient._sources.local import list_local

    async def request(silence: float) -> Listing:
        return await while_heard(lambda heard: list_local(path, readers, heard), 4 * silence, path)

    return await Errand(context.kit, context.tracker.asking, "local").run(request, printable(path))


async def _list_bucket(context: Context, url: str) -> Listing:
    buckets, name = context.kit.buckets, redact(url)
    await buckets.store_async(url)

    async def request(silence: float) -> Listing:
        return await while_heard(lambda heard: buckets.list(url, heard), silence, name)

    host = buckets.reader(url, None).host
    return await Errand(context.kit, context.tracker.asking, host).run(request, name)


async def _listed_by_checksums(context: Context, base: str) -> Listing:
    from aioresilient._model.checksums import parse_checksums

    assert context.request.checksums is not None
    place = _place(context, context.request.checksums)
    if scheme_of(place) in HTTP_SCHEMES:
        data = (await context.get(place, limit=MAX_MANIFEST_BYTES)).body
    else:
        data = bytes(await read_whole(context, place, limit=MAX_MANIFEST_BYTES))
    entries = await disk_threads.run(lambda: parse_checksums(data, base=base, what=redact(place)))
    name = file_name(base)
    # A folder may hold a file of its own name, as tool/tool, but hardly one with an extension.
    if "." in name and not redact(base).endswith("/"):
        for entry in entries:
            if entry.path == name:
                return Listing(name, (replace(entry, urls=(base,)),), single=True)
    return Listing(name, entries, single=False)
