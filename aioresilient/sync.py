"""`prefetch`, `fetch` and `upload`, blocking.

They work in any thread, inside a running event loop, and in a forked child. Ctrl-C cancels the
transfer and keeps what has arrived.
"""

from pathlib import Path
from typing import Unpack, overload

from aioresilient._api.functions import Rate, start, start_upload
from aioresilient._api.options import (
    FetchOptions,
    PrefetchOptions,
    SourceList,
    UploadOptions,
    fetch_request,
    prefetch_request,
    prefetch_result,
)
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import SourceLike, StrPath

__all__ = ["fetch", "prefetch", "upload"]


@overload
def prefetch(
    source: SourceLike,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> Path: ...
@overload
def prefetch(
    source: SourceList,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> list[Path]: ...
def prefetch(
    source: SourceLike | SourceList,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> Path | list[Path]:
    """`aioresilient.prefetch`, blocking."""
    request = prefetch_request(source, to, options)
    return prefetch_result(request, start(request, options.get("progress"), max_rate).block())


def fetch(
    url: StrPath,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[FetchOptions],
) -> Path:
    """`aioresilient.fetch`, blocking."""
    [path] = start(fetch_request(url, to, options), options.get("progress"), max_rate).block()
    return path


def upload(
    source: SourceLike, to: str, *, max_rate: Rate = None, **options: Unpack[UploadOptions]
) -> Manifest:
    """`aioresilient.upload`, blocking."""
    return start_upload(source, to, max_rate, options).block()
