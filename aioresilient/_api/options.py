"""The options of one call: their names, their types, and the request that they make."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from aioresilient._api.configure import checked_headers, checked_token, parse_size
from aioresilient._api.defaults import with_defaults
from aioresilient._model.changes import source_of
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import url_refusal
from aioresilient._model.request import Request, SourceLike, StrPath
from aioresilient._progress.log import logger
from aioresilient._progress.snapshot import Progress
from aioresilient._retry import checks

T = TypeVar("T")

SourceList = list[Any] | tuple[SourceLike, ...]
"""`list` is invariant, so a narrower one would turn `list[str]` away."""
Listener = Callable[[Progress], object] | bool | None


class _Common(TypedDict, total=False):
    mirrors: StrPath | Iterable[StrPath] | None
    headers: Mapping[str, str] | None
    token: str | bool | None
    content_disposition: bool
    progress: Listener
    timeout: float | timedelta | None


class SourceOptions(_Common, total=False):
    revision: str | None
    include: str | Iterable[str] | None
    exclude: str | Iterable[str] | None
    weights: str | None
    checksums: StrPath | None
    cache_dir: StrPath | None


class ResolveOptions(SourceOptions, total=False):
    hash: bool


class PrefetchOptions(SourceOptions, total=False):
    to_cache: bool
    prefer_mirrors: bool | None
    keep_going: bool
    max_bytes: int | str | None
    fresh: bool
    delete: bool


class UploadOptions(SourceOptions, total=False):
    sha256: str | None
    fresh: bool
    delete: bool


class FetchOptions(_Common, total=False):
    max_bytes: int | str | None
    sha256: str | None
    prefer_mirrors: bool | None
    fresh: bool


ELSEWHERE = {
    "allow_patterns": "use include=",
    "ignore_patterns": "use exclude=",
    "local_dir": "use to=",
    "filename": "put the file after the repository, as in org/name/config.json",
    "repo_type": "put the type before the repository, as in datasets/org/name",
    "local_files_only": "set HF_HUB_OFFLINE=1",
    "max_workers": "use Client(connections=...)",
    "sources": "use Client(sources=...)",
    "tqdm_class": "use progress=",
    "sha256": "use fetch() for one file with a known digest",
} | {
    name: f"use Client({name}=...)"
    for name in ("endpoint", "buckets", "connections", "max_rate", "retry", "transport")
}


def prefetch_request(
    source: SourceLike | SourceList, to: StrPath | None, options: PrefetchOptions
) -> Request:
    check_names(options, PrefetchOptions)
    if isinstance(source, list | tuple):
        request = _request(source, to, options, side_by_side=True)
    else:
        request = _request([source], to, options)
    return with_defaults(request, prefer_mirrors=options.get("prefer_mirrors"))


def prefetch_result(request: Request, paths: list[Path]) -> Path | list[Path]:
    return paths if request.side_by_side else paths[0]


def fetch_request(url: StrPath, to: StrPath | None, options: FetchOptions) -> Request:
    check_names(options, FetchOptions)
    request = _request([url], to, options, one_file=True)
    return with_defaults(request, prefer_mirrors=options.get("prefer_mirrors"))


def resolve_request(source: SourceLike, options: ResolveOptions) -> Request:
    check_names(options, ResolveOptions)
    return _request([source], None, options)


def upload_request(source: SourceLike, to: str, options: UploadOptions) -> Request:
    check_names(options, UploadOptions)
    if not isinstance(to, str):
        raise TypeError(f'to must be text such as "s3://bucket/prefix/", not {_kind(to)}.')
    return _request([source], None, options)


def check_request(lock: Manifest, source: SourceLike | None, options: SourceOptions) -> Request:
    check_names(options, SourceOptions)
    if not isinstance(lock, Manifest):
        raise TypeError("check takes a Manifest, from resolve or Manifest.from_json.")
    if source is None:
        source = source_of(lock, _text("revision", options.get("revision")))
    return _request([source], None, options)


def _request(
    sources: Iterable[object],
    to: StrPath | None,
    options: Mapping[str, Any],
    *,
    side_by_side: bool = False,
    one_file: bool = False,
) -> Request:
    timeout = checks.as_time_limit("timeout", options.get("timeout"))
    max_bytes = options.get("max_bytes")
    include = _items("include", options.get("include"), _text)
    if not include and options.get("include") is not None:
        logger.warning("include is empty, so it is ignored and every file is chosen")
    return Request(
        sources=tuple(map(_source, sources)),
        to=_local_path("to", to),
        side_by_side=side_by_side,
        to_cache=bool(options.get("to_cache")),
        one_file=one_file,
        revision=_text("revision", options.get("revision")),
        include=include,
        exclude=_items("exclude", options.get("exclude"), _text),
        weights=_text("weights", options.get("weights")),
        mirrors=_items("mirrors", options.get("mirrors"), _path_or_url),
        checksums=_path_or_url("checksums", options.get("checksums")),
        sha256=_text("sha256", options.get("sha256")),
        content_disposition=bool(options.get("content_disposition")),
        headers=checked_headers(options.get("headers") or {}),
        token=checked_token(options.get("token")),
        cache_dir=_local_path("cache_dir", options.get("cache_dir")),
        fresh=bool(options.get("fresh")),
        delete=bool(options.get("delete")),
        keep_going=bool(options.get("keep_going")),
        hash=bool(options.get("hash")),
        max_bytes=None if max_bytes is None else parse_size(max_bytes),
        timeout=None if timeout == math.inf else timeout,
    )


def check_names(
    options: Mapping[str, object], known: type, elsewhere: Mapping[str, str] = ELSEWHERE
) -> None:
    for name in options.keys() - known.__annotations__.keys():
        advice = elsewhere.get(name) or f"use one of {', '.join(sorted(known.__annotations__))}"
        raise TypeError(f"{name}= is not an option of this call; {advice}.")


def _source(source: object) -> SourceLike:
    if not isinstance(source, str | os.PathLike | Manifest):
        raise TypeError(f"a source must be text, a Path or a Manifest, not {_kind(source)}.")
    return _plain(source)


def _text(name: str, value: object) -> str | None:
    if not isinstance(value, str | None):
        raise TypeError(f"{name} must be text, not {_kind(value)}.")
    return _plain(value)


def _path_or_url(name: str, value: object) -> StrPath | None:
    if not isinstance(value, str | os.PathLike | None):
        raise TypeError(f"{name} must be text or a Path, not {_kind(value)}.")
    if value is not None and (value == "" or "\0" in os.fspath(value)):
        raise ValueError(f"{name} is empty or holds a NUL character; give a path, or leave it out.")
    return _plain(value)


def _plain(value: T) -> T | str:
    """Text of the caller's own class, such as an enum's, could not be sent to a worker."""
    return str.__str__(value) if isinstance(value, str) else value


def _local_path(name: str, value: object) -> StrPath | None:
    path = _path_or_url(name, value)
    if path is not None and (refusal := url_refusal(os.fspath(path))):
        raise ValueError(f"{name}={refusal}.")
    return path


def _items(name: str, value: object, check: Callable[[str, object], Any]) -> tuple[Any, ...]:
    """A lone string is one item, not a sequence of letters."""
    lone = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    items: Any = [value] if lone else value
    return tuple(check(name, item) for item in items if item is not None)


def _kind(value: object) -> str:
    """The value itself may hold a signed URL."""
    return type(value).__name__
