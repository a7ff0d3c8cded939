"""Where a source's files go, by the rules for `to`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import partial

from aioresilient._model.entry import Entry
from aioresilient._model.location import locked_to
from aioresilient._model.paths import check_path, quoted
from aioresilient._model.record import record
from aioresilient._model.request import Request, StrPath
from aioresilient._model.resolved import Resolved
from aioresilient._model.urls import redact
from aioresilient._progress.log import logger
from aioresilient._store.files import status_of
from aioresilient._store.hub_cache import HubCache
from aioresilient._store.layout import Layout
from aioresilient._store.shared_blobs import shared_blobs_of
from aioresilient.errors import DiskError, ManifestError


@record
class CacheSettings:
    """The Hugging Face cache, as a call's options and environment have it."""

    folder: StrPath
    symlinks: bool


@record
class Placement:
    """One source's files, and the layout that takes them."""

    layout: Layout
    entries: tuple[Entry, ...]
    result: str
    """The path that the call returns."""
    name: str
    blobs: str | None = None
    """Where the Hugging Face cache keeps this repository, if it does and is not the destination."""
    finds_stale: bool = False
    """The layout can tell which files another version of the source left."""
    shared_blobs: Mapping[str, str] = field(default_factory=dict)
    """Files of the store that the cache's repositories share, by their digest."""

    def cached_blob(self, entry: Entry) -> str | None:
        if entry.digest is None:
            return None
        own = self.blobs and f"{self.blobs}/{entry.digest.hex}"
        return self.shared_blobs.get(entry.digest.hex, own)

    def size_of(self, entry: Entry) -> int:
        """Of a file that is there."""
        if entry.size is not None:
            return entry.size
        statuses = filter(None, map(status_of, self.layout.locations(entry)))
        return next((status.st_size for status in statuses), 0)

    def lacking(self, entries: Sequence[Entry]) -> list[Entry]:
        """Those of these absent files that can be neither linked nor copied from the cache."""
        return [
            entry
            for entry in entries
            if entry.size != 0
            and self.layout.needs_bytes(entry)
            and not ((blob := self.cached_blob(entry)) and os.path.exists(blob))
        ]


def folder_for(request: Request, name: str) -> str:
    folder = request.absolute("." if request.to is None else request.to)
    return os.path.join(folder, name) if request.side_by_side else folder


def place(request: Request, resolved: Resolved, hub_cache: CacheSettings) -> Placement:
    """It looks at the disk, and writes nothing."""
    placement = _place(request, resolved, hub_cache)
    if resolved.pin is None:
        return placement
    shared = shared_blobs_of(request.absolute(hub_cache.folder), resolved.pin.files)
    return replace(placement, shared_blobs=shared)


def _place(request: Request, resolved: Resolved, hub_cache: CacheSettings) -> Placement:
    manifest, pin = resolved.manifest, resolved.pin
    name = redact(manifest.source or manifest.name or "the manifest")
    if request.held is not None:
        from aioresilient._store.held_file import HeldFileLayout

        return Placement(HeldFileLayout(request.held), manifest.files, request.held.path, name)
    below = pin.source.path if pin else ""
    if pin is not None and request.to is None and not request.one_file:
        cache = HubCache(
            request.absolute(hub_cache.folder),
            pin,
            symlinks=hub_cache.symlinks,
            distrust=request.distrust,
        )
        return Placement(cache, manifest.files, os.path.join(cache.root, below), name)
    from aioresilient._store.folder import RECORD_FROM, Folder
    from aioresilient._store.staging import folder_at
    from aioresilient._store.update import Update

    plain = partial(Folder, distrust=request.distrust, lock_beside=request.lock_beside)
    blobs = cached_blobs(request, resolved, hub_cache)
    if request.one_file or (resolved.single and (pin is None or resolved.link)):
        path = _file_path(request, manifest.files[0].path.rpartition("/")[2])
        root, file_name = os.path.split(path)
        check_path(file_name, "the destination")
        entries = _not_mirrored_by(root, [replace(manifest.files[0], path=file_name)])
        commit = pin.commit if pin and (entries[0].size or 0) >= RECORD_FROM else None
        update = Update(request, entries, commit=commit)
        return Placement(plain(root, update=update), entries, path, name, blobs)
    root = folder_for(request, manifest.name or "files")
    if os.path.exists(root) and not os.path.isdir(root):
        raise DiskError(f"{root} is a file, but {name} needs a folder; choose another destination")
    entries = _not_mirrored_by(root, manifest.files)
    _check_sources_stay(root, entries)
    update = Update(request, entries, resolved)
    if request.lock_beside:  # Other programs must see the locks, so nothing is staged.
        layout: Layout = plain(root, update=update)
    else:
        layout = folder_at(root, pin, update)
    result, named = os.path.join(root, below), update.source is not None
    return Placement(layout, entries, result, name, blobs, named)


def _check_sources_stay(root: str, entries: Sequence[Entry]) -> None:
    """A source inside its destination may have a sub-folder of its own name."""
    inside = {entry.urls[0] for entry in entries if entry.urls[0].startswith(f"{root}/")}
    for entry in entries if inside else ():
        if (path := f"{root}/{entry.path}") in inside and path != entry.urls[0]:
            raise ManifestError(
                f"this would overwrite {quoted(path)}, which is a file of the source; "
                "choose another destination"
            )


def _not_mirrored_by(root: str, entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """Without a digest, an outdated file would pass for its source's if it were its own mirror."""

    def without_itself(entry: Entry) -> Entry:
        if entry.digest or (path := os.path.join(root, entry.path)) not in entry.urls[1:]:
            return entry
        return replace(entry, urls=(entry.urls[0], *(url for url in entry.urls[1:] if url != path)))

    return tuple(map(without_itself, entries))


def cached_blobs(request: Request, resolved: Resolved, hub_cache: CacheSettings) -> str | None:
    """A lock file, too, may name a repository whose files are in the cache."""
    source = resolved.pin.source if resolved.pin else locked_to(resolved.manifest.source)
    if source is None:
        return None
    blobs = os.path.join(request.absolute(hub_cache.folder), source.folder, "blobs")
    return blobs if os.path.isdir(blobs) else None


def _file_path(request: Request, name: str) -> str:
    if request.to is None:
        return request.absolute(f"./{name}")
    to = request.absolute(request.to)
    if request.side_by_side or os.path.basename(request.to) in ("", ".", "..") or os.path.isdir(to):
        return os.path.join(to, name)
    if status_of(to) is not None and (not os.path.isfile(to) or _is_descriptor(to)):
        raise DiskError(f"{to} is not a regular file, and would be replaced; choose another name")
    if request.content_disposition:
        logger.warning("Content-Disposition is ignored: the destination %r names the file", to)
    return to


def _is_descriptor(path: str) -> bool:
    """Whether an existing path is like `/dev/stdout`, which passes for the file it is open on."""
    folder = os.path.dirname(path)
    if os.path.realpath(folder) == os.path.realpath("/dev/fd"):
        return True
    return os.path.islink(path) and _is_descriptor(os.path.join(folder, os.readlink(path)))
