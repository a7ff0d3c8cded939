"""Where a call's mirrors hold each file."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._model.location import HubMirror, RepoLocation, parse_mirror
from aioresilient._model.mirror_names import PLACEHOLDER, may_mirror
from aioresilient._model.paths import printable
from aioresilient._model.request import Request
from aioresilient._model.urls import HTTP_SCHEMES, file_name, is_local, join, redact, scheme_of
from aioresilient._progress.log import logger
from aioresilient._sources.hub import files_url
from aioresilient.errors import ManifestError


def mirrored(
    request: Request,
    entries: Sequence[Entry],
    *,
    single: bool,
    repository: RepoLocation | None = None,
    listed: bool = False,
) -> Sequence[Entry]:
    """The entries, each also at every mirror. It may look at the disk.

    A mirror that is named for one `single` file is that file, unless it is a folder or ends in `/`.
    Another Hub holds the files under `repository`, which is pinned. Unless they were `listed` from
    a Hub in this call, a bare origin may just as well be a plain server, so it is tried both ways.
    """
    url_makers: list[Callable[[Entry], str]] = []
    for mirror in map(parse_mirror, request.all_mirrors):
        base = mirror.base if repository is None else _filled_in(mirror.base, repository)
        if found := PLACEHOLDER.search(base):
            if request.default_mirrors:
                continue
            raise ManifestError(
                f"{found[0]} in a mirror needs a repository on the Hub, or a lock file of one; "
                "write the mirror out"
            )
        base = request.absolute(base) if is_local(base) else base
        # The environment's need not hold every source. One that is idle gets its own warning.
        if request.mirrors and is_local(base) and not os.path.exists(base):
            logger.warning("The mirror %s does not exist", printable(base))
        if isinstance(mirror, HubMirror) and repository is not None:
            url_makers.append(_below(files_url(base, repository, repository.revision)))
            url_makers += [] if listed else [_below(base)]
        elif repository is not None and (folder := _cached_repository(base, repository)):
            url_makers.append(_in_cache(folder, repository.revision))
        else:
            is_file = single and _names_file(request, base, entries[0])
            url_makers.append(_exactly(base) if is_file else _below(base))
    if not url_makers:
        return entries
    # Two folders may have the same paths, and then only a digest tells whose a mirror's file is.
    needs_digest = len(request.sources) > 1 and not single
    if needs_digest and request.mirrors and not all(entry.digest for entry in entries):
        logger.warning(
            "With several sources, mirrors serve only those files of a folder that have a digest; "
            "fetch one source at a time"
        )
    return [
        entry.also_at(url_of(entry) for url_of in url_makers)
        if (entry.digest if needs_digest else may_mirror(request, entry))
        else entry
        for entry in entries
    ]


def at_endpoint(entries: Sequence[Entry], locked: RepoLocation, endpoint: str) -> tuple[Entry, ...]:
    """A lock file's entries, with `endpoint` in place of the one that it was made at."""

    def moved(entry: Entry) -> Entry:
        old = endpoint_of(entry, locked)
        if old is None or old == endpoint:
            return entry
        return replace(entry, urls=(endpoint + entry.urls[0][len(old) :],)).also_at(entry.urls[1:])

    return tuple(map(moved, entries))


def endpoint_of(entry: Entry, locked: RepoLocation) -> str | None:
    """The Hub at which a lock file's entry was made, unless it has been pointed elsewhere."""
    endpoint, found, _ = entry.urls[0].partition(files_url("", locked, locked.revision) + "/")
    return endpoint if found and scheme_of(endpoint) in HTTP_SCHEMES else None


def _filled_in(base: str, repository: RepoLocation) -> str:
    values = {"repo": repository.url_path, "commit": repository.revision}
    return PLACEHOLDER.sub(lambda found: values[found[1]], base)


def _cached_repository(base: str, repository: RepoLocation) -> str | None:
    """Its folder, if `base` is a local Hugging Face cache, an `HF_HOME`, or that very folder."""
    if not is_local(base):
        return None
    folders = [f"{base}/{repository.folder}", f"{base}/hub/{repository.folder}"]
    folders += [base] if os.path.basename(base) == repository.folder else []
    return next(filter(os.path.isdir, folders), None)


def _in_cache(folder: str, commit: str) -> Callable[[Entry], str]:
    """A blob serves whichever commit it was fetched for. A cache without links has no blobs."""
    blobs: set[str] = set()
    with contextlib.suppress(OSError):  # Reading a file will then say what is wrong.
        blobs.update(os.listdir(f"{folder}/blobs"))

    def url_of(entry: Entry) -> str:
        if entry.digest is not None and entry.digest.hex in blobs:
            return f"{folder}/blobs/{entry.digest.hex}"
        return f"{folder}/snapshots/{commit}/{entry.path}"

    return url_of


def _below(base: str) -> Callable[[Entry], str]:
    return lambda entry: join(base, entry.path)


def _exactly(url: str) -> Callable[[Entry], str]:
    return lambda _: url


def _names_file(request: Request, base: str, entry: Entry) -> bool:
    """The mirror of a list is most likely a folder, however long the list happens to be."""
    if not request.mirrors or _is_folder(base):
        return False
    return not request.side_by_side or bool(request.sha256) or file_name(base) == entry.path


def _is_folder(base: str) -> bool:
    if is_local(base):
        return os.path.isdir(base)
    return redact(base).endswith("/") or redact(base).count("/") == 2
