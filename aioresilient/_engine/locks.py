"""Pinning the bytes of a source that lists no digests, and comparing a source with its lock."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from aioresilient._engine.manifest import ManifestTransfer
from aioresilient._engine.operation import Operation
from aioresilient._engine.single_flight import SingleFlight
from aioresilient._engine.sinks.hashing import HashingDestination
from aioresilient._engine.transfer import transfer
from aioresilient._model.changes import Change, Changes
from aioresilient._model.entry import Entry
from aioresilient._model.events import FilesListed
from aioresilient._model.location import RepoLocation, locked_to, parse_source
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import quoted_list
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import path_filter
from aioresilient._model.tree import is_below
from aioresilient._model.urls import redact
from aioresilient._resolve.mirrors import endpoint_of
from aioresilient.errors import ManifestError, NotFoundError

_WEAK = ("md5", "sha1")


async def with_sha256(call: Operation, resolved: Resolved) -> Resolved:
    """The Hub's git hashes stay, since they name the files in its cache."""
    listed = resolved.manifest
    weak = [entry for entry in listed.files if not entry.digest or entry.digest.algorithm in _WEAK]
    hashed = await _hash(call, resolved, dict.fromkeys(weak, "sha256"))
    files = (hashed.get(entry.path, entry) for entry in listed.files)
    return replace(resolved, manifest=replace(listed, files=tuple(files)))


async def compare(
    call: Operation, lock: Manifest, list_files: Callable[[str], Awaitable[Manifest]]
) -> Changes:
    """How the call's one source differs from `lock`. It reads a file if only a hash can tell."""
    _check_endpoint(call, lock)
    [resolved] = await call.resolve()
    source = resolved.manifest.source
    old = {entry.path: entry for entry in lock.files}
    new = {entry.path: entry for entry in resolved.manifest.files}
    both = old.keys() & new.keys()
    to_read = {new[path]: kind for path in both if (kind := _needs_hash(old[path], new[path]))}
    new |= await _hash(call, resolved, to_read)

    same = {path: _is_same(old[path], new[path]) for path in both}
    files: dict[str, Change] = {path: "changed" for path in both if same[path] is False}
    absent = {path for path in old.keys() - both if not old[path].optional}
    files |= dict.fromkeys(_removed(absent, resolved, call.request), "removed")
    added, commits = new.keys() - both, None
    before, now = locked_to(lock.source), locked_to(source)
    if before and now and before.folder == now.folder:
        commits = None if before.revision == now.revision else (before.revision, now.revision)
        # A lock may list only some files, and those that it left out are not new.
        if commits is None:
            added = set()
        elif added:
            with contextlib.suppress(NotFoundError):  # The history has been rewritten.
                added -= {entry.path for entry in (await list_files(str(before))).files}
    files |= dict.fromkeys(added, "added")
    if not (files or commits) and (unknown := sorted(path for path in both if same[path] is None)):
        raise ManifestError(
            f"nothing in the lock file could show a change of {quoted_list(unknown)}; "
            "make it again with hashes"
        )
    return Changes(now.repo if now else redact(source or "the source"), files, commits)


def _check_endpoint(call: Operation, lock: Manifest) -> None:
    """Another Hub may have another repository of that name, and only the user can say which."""
    hub, locked, [source] = call.sources.hub, locked_to(lock.source), call.request.sources
    if hub.is_chosen or locked is None or isinstance(source, Manifest):
        return
    made_at = next(filter(None, (endpoint_of(entry, locked) for entry in lock.files)), hub.endpoint)
    on_hub = isinstance(parse_source(source, endpoint=hub.endpoint), RepoLocation)
    if on_hub and made_at != hub.endpoint:
        raise ManifestError(
            f"the lock file was made at {redact(made_at)}; "
            "set HF_ENDPOINT to that, or to the Hub to compare it with"
        )


def _removed(absent: set[str], resolved: Resolved, request: Request) -> list[str]:
    """Those of these paths that the source lacks. The others have only not been chosen."""
    folder = resolved.pin.source.path if resolved.pin else ""
    chosen = path_filter(request.include, request.exclude, absent)
    return [path for path in absent - resolved.all_paths if is_below(path, folder) and chosen(path)]


def _sizes_differ(old: Entry, new: Entry) -> bool:
    return None not in (old.size, new.size) and old.size != new.size


def _needs_hash(old: Entry, new: Entry) -> str | None:
    """The algorithm by which the file has to be read, if it has to."""
    if old.digest is None or _sizes_differ(old, new):
        return None
    listed = new.digest is not None and new.digest.algorithm == old.digest.algorithm
    return None if listed else old.digest.algorithm


def _is_same(old: Entry, new: Entry) -> bool | None:
    if _sizes_differ(old, new):
        return False
    if old.digest is not None:
        return old.digest == new.digest
    return None if old.version is None else old.version == new.version


async def _hash(
    call: Operation, resolved: Resolved, algorithms: Mapping[Entry, str]
) -> dict[str, Entry]:
    """These files by their paths, each with its size and its digest by the given algorithm."""
    destination = HashingDestination(redact(resolved.manifest.source or "the source"), algorithms)
    # No other call can copy a file that is not kept, so none joins these transfers.
    shared = replace(call.shared, single_flight=SingleFlight())

    async def as_given(source: Resolved) -> Resolved:
        return source

    async def open_destinations(_: list[Resolved]) -> list[ManifestTransfer]:
        call.tracker.emit(FilesListed(destination.entries))
        return [ManifestTransfer(destination, call.sources, shared, call.tracker)]

    await transfer([resolved], as_given, open_destinations)
    return {
        entry.path: replace(entry, size=result[0], digest=result[1], version=None)
        for entry in algorithms
        if (result := destination.results.get(entry.path))
    }
