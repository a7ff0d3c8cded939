"""Where a call's mirrors hold each file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._model.location import HubMirror, RepoLocation, parse_mirror
from aioresilient._model.paths import printable
from aioresilient._model.request import Request
from aioresilient._model.urls import HTTP_SCHEMES, is_local, join, redact, scheme_of
from aioresilient._progress.log import logger
from aioresilient._sources.hub import files_url


def mirrored(
    request: Request,
    entries: Sequence[Entry],
    *,
    single: bool,
    repository: RepoLocation | None = None,
    listed: bool = False,
) -> Sequence[Entry]:
    """The entries, each also at every mirror. It may look at the disk.

    A mirror of a `single` file names that file, unless it is a folder or ends in `/`. Another Hub
    holds the files under `repository`, which is pinned. Unless they were `listed` from a Hub in
    this call, a bare origin may just as well be a plain server, so it is tried both ways.
    """
    url_makers: list[Callable[[str], str]] = []
    for mirror in map(parse_mirror, request.mirrors):
        base = request.absolute(mirror.base) if is_local(mirror.base) else mirror.base
        if is_local(base) and not os.path.exists(base):
            logger.warning("The mirror %s does not exist", printable(base))
        if isinstance(mirror, HubMirror) and repository is not None:
            url_makers.append(_below(files_url(base, repository, repository.revision)))
            url_makers += [] if listed else [_below(base)]
        else:
            url_makers.append(_exactly(base) if single and not _is_folder(base) else _below(base))
    if not url_makers:
        return entries
    return [entry.also_at(url_of(entry.path) for url_of in url_makers) for entry in entries]


def at_endpoint(entries: Sequence[Entry], locked: RepoLocation, endpoint: str) -> tuple[Entry, ...]:
    """A lock file's entries, with `endpoint` in place of the one that it was made at."""
    below_endpoint = files_url("", locked, locked.revision) + "/"

    def moved(entry: Entry) -> Entry:
        old, found, rest = entry.urls[0].partition(below_endpoint)
        if not found or old == endpoint or scheme_of(old) not in HTTP_SCHEMES:
            return entry
        return replace(entry, urls=(endpoint + found + rest,)).also_at(entry.urls[1:])

    return tuple(map(moved, entries))


def _below(base: str) -> Callable[[str], str]:
    return lambda path: join(base, path)


def _exactly(url: str) -> Callable[[str], str]:
    return lambda _: url


def _is_folder(base: str) -> bool:
    if is_local(base):
        return os.path.isdir(base)
    return redact(base).endswith("/") or redact(base).count("/") == 2
