"""From the text of a source to a manifest."""

import os
from collections.abc import Callable
from dataclasses import replace

from aioresilient._plan.digest import Digest
from aioresilient._plan.entry import Entry
from aioresilient._plan.limits import MAX_MANIFEST_BYTES
from aioresilient._plan.manifest import Manifest
from aioresilient._plan.paths import printable
from aioresilient._plan.select import select
from aioresilient._plan.source import (
    BucketSource,
    HubSource,
    LocalSource,
    UrlSource,
    parse_mirror,
    parse_source,
)
from aioresilient._plan.urls import HTTP_SCHEMES, file_name, is_local, join, redact, scheme_of
from aioresilient._sources.base import Listing
from aioresilient._transfer.context import Context
from aioresilient._transfer.effort import Errand, while_heard
from aioresilient._transfer.kit import chores, readers
from aioresilient._transfer.request import Request, SourceLike
from aioresilient._transfer.resolve_hub import resolve_hub
from aioresilient._transfer.resolved import Resolved
from aioresilient._transfer.spans import read_whole
from aioresilient.errors import IntegrityError, ManifestError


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
        base = _place(context, source)
        return await _choose(context, await _listed_by_checksums(context, base), base)
    match parse_source(source, revision=request.revision, endpoint=context.endpoint):
        case HubSource() as repository:
            return await resolve_hub(context, repository)
        case UrlSource(url):
            entry = Entry(path=file_name(url), urls=(url,))
            if probing and not request.mirrors:  # Mirrors may stand in for a URL that is down.
                entry = await _probed(context, entry)
            return await _choose(context, Listing(entry.path, (entry,), True), url)
        case BucketSource(url):
            return await _choose(context, await _list_bucket(context, url), url)
        case LocalSource(path):
            path = request.absolute(path)
            return await _choose(context, await _list_local(context, path), path)


def _place(context: Context, text: str | os.PathLike[str]) -> str:
    """A URL as it stands, or else an absolute path."""
    place = text.strip() if isinstance(text, str) else os.fspath(text)
    if scheme_of(place) == "file":
        place = parse_mirror(place).base
    return context.request.absolute(place) if is_local(place) else place


async def _choose(context: Context, listing: Listing, source: str | None) -> Resolved:
    if listing.single and not context.request.mirrors:
        return _chosen(context.request, listing, source)
    return await chores.run(_chosen, context.request, listing, source)


def _chosen(request: Request, listing: Listing, source: str | None) -> Resolved:
    entries = select(
        listing.entries,
        include=request.include,
        exclude=request.exclude,
        weights=request.weights,
        what=redact(source or listing.name or "the manifest"),
    )
    if mirrors := [_mirror(request, text, single=listing.single) for text in request.mirrors]:
        entries = tuple(
            entry.also_at(mirror(entry.path) for mirror in mirrors) for entry in entries
        )
    return Resolved(
        Manifest(entries, name=listing.name or None, source=source), None, listing.single
    )


def _mirror(
    request: Request, text: str | os.PathLike[str], *, single: bool
) -> Callable[[str], str]:
    """A mirror of one file names that file, unless it is a folder or ends in `/`."""
    mirror = parse_mirror(text)
    base = request.absolute(mirror.base) if is_local(mirror.base) else mirror.base
    is_folder = (
        os.path.isdir(base)
        if is_local(base)
        else redact(base).endswith("/") or redact(base).count("/") == 2
    )
    return (lambda _: base) if single and not is_folder else (lambda path: join(base, path))


async def _probed(context: Context, entry: Entry) -> Entry:
    if context.is_on_hub(entry.urls[0]):
        await context.authorize()
    reader = context.places(entry)[0].reader

    async def request(silence: float) -> Entry:
        reply = await while_heard(lambda _: reader.open((0, 1)), silence, reader.name)
        reply.close()
        return replace(entry, size=reply.size, version=reply.version)

    return await Errand(context.kit, context.tracker.asking, reader.host).run(request, reader.name)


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
    from aioresilient._plan.checksums import parse_checksums

    assert context.request.checksums is not None
    place = _place(context, context.request.checksums)
    if scheme_of(place) in HTTP_SCHEMES:
        data = (await context.get(place, limit=MAX_MANIFEST_BYTES)).body
    else:
        data = bytes(await read_whole(context, place, limit=MAX_MANIFEST_BYTES))
    entries = await chores.run(lambda: parse_checksums(data, base=base, what=redact(place)))
    return Listing(file_name(base), entries, single=False)
