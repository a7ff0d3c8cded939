"""`Client(sources=...)`: which kinds of source a call may name, checked before any I/O."""

import os
from collections.abc import Iterator

from aioresilient._model.location import (
    BucketLocation,
    HttpLocation,
    LocalLocation,
    RepoLocation,
    parse_mirror,
    parse_source,
)
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import quoted
from aioresilient._model.request import SOURCE_KINDS, Request, SourceKind, StrPath
from aioresilient._model.urls import BUCKET_SCHEMES, HTTP_SCHEMES, origin_of, redact, scheme_of
from aioresilient.errors import ManifestError

_BY_LOCATION: dict[type, SourceKind] = {
    RepoLocation: "hub",
    HttpLocation: "http",
    BucketLocation: "bucket",
    LocalLocation: "local",
}


def check_sources(request: Request, endpoint: str) -> None:
    """Refuse a request that names anything to read whose kind is not allowed."""
    if (allowed := set(request.source_kinds)) == set(SOURCE_KINDS):
        return
    for text, kind in _named_by(request, endpoint):
        if kind not in allowed:
            raise ManifestError(
                f"{quoted(redact(os.fspath(text)))} is a source of the kind {kind!r}; "
                f"this client accepts only {' and '.join(map(repr, sorted(allowed)))}"
            )


def _named_by(request: Request, endpoint: str) -> Iterator[tuple[StrPath, SourceKind]]:
    urls: list[StrPath] = [parse_mirror(mirror).base for mirror in request.mirrors]
    for source in request.sources:
        if isinstance(source, Manifest):
            urls += (url for entry in source.files for url in entry.urls)
        elif request.checksums is not None:  # The source is then a plain base.
            urls += (source, request.checksums)
        else:
            yield source, _BY_LOCATION[type(parse_source(source, endpoint=endpoint))]
    yield from ((url, _kind_of_url(url, endpoint)) for url in urls)


def _kind_of_url(url: StrPath, endpoint: str) -> SourceKind:
    """Of a URL or path that is read as it stands."""
    text = url.strip() if isinstance(url, str) else os.fspath(url)
    if scheme_of(text) in HTTP_SCHEMES:
        return "hub" if _is_hub_file(text, endpoint) else "http"
    return "bucket" if scheme_of(text) in BUCKET_SCHEMES else "local"


def _is_hub_file(url: str, endpoint: str) -> bool:
    """Any URL on the Hub's origin is sent the token, and its API would tell whose that is."""
    if origin_of(url) != origin_of(endpoint) or "/resolve/" not in redact(url):
        return False
    try:
        return isinstance(parse_source(url, endpoint=endpoint), RepoLocation)
    except ManifestError:
        return False
