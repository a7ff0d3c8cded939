"""The module's own functions, which share one default session."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TypeVar, Unpack, overload

from aioresilient._api.call import Call
from aioresilient._api.configure import default_rate, make_settings
from aioresilient._api.job import Job
from aioresilient._api.options import (
    FetchOptions,
    Listener,
    PrefetchOptions,
    SourceList,
    UploadOptions,
    fetch_request,
    prefetch_request,
    prefetch_result,
    upload_request,
)
from aioresilient._api.runner import EngineRunner
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request, SourceLike, StrPath
from aioresilient._model.settings import Settings

T = TypeVar("T")
Rate = float | str | None

_shared = EngineRunner(Settings())


@cache
def _shared_at(rate: float | None) -> EngineRunner:
    """The environment's rate holds for all calls together."""
    return _shared if rate is None else EngineRunner(Settings(max_rate=rate))


def start(request: Request, progress: Listener = None, max_rate: Rate = None) -> Call[list[Path]]:
    return _start_at(max_rate, lambda runner: runner.download(request, progress))


def start_upload(
    source: SourceLike, to: str, max_rate: Rate, options: UploadOptions
) -> Call[Manifest]:
    request = upload_request(source, to, options)
    return _start_at(max_rate, lambda runner: runner.upload(request, to, options.get("progress")))


def _start_at(max_rate: Rate, begin: Callable[[EngineRunner], Call[T]]) -> Call[T]:
    """A limit on the rate would slow other callers too, so it gets a session of its own."""
    if max_rate is None:
        return begin(_shared_at(default_rate()))
    session = EngineRunner(make_settings(max_rate=max_rate))
    call = begin(session)
    call.work.ended.add_done_callback(lambda _: session.close())
    return call


@overload
async def prefetch(
    source: SourceLike,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> Path: ...
@overload
async def prefetch(
    source: SourceList,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> list[Path]: ...
async def prefetch(
    source: SourceLike | SourceList,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> Path | list[Path]:
    """Download a repository, prefix, folder, manifest or file, verified, and return where it is.

    What is there already is skipped, and what an earlier call left unfinished is resumed.

    Args:
        source: `org/name`, `hf://...`, a URL, `s3://...`, a local path or a `Manifest`. A list of
            them gives a list of paths, each source under its own name in `to`.
        to: The folder. Without it, a Hub source goes into the Hugging Face cache, and any other
            into the current folder.
        to_cache: Put a lock file of the Hub into the Hugging Face cache, with its ref.
        revision: A branch, tag or commit on the Hub.
        include: Patterns, such as "*.json". Only files that match one are fetched.
        exclude: Patterns of files to leave out.
        weights: One format of weights, such as "safetensors", with the configs and tokenizer.
        mirrors: Other places that hold the same files: folders, buckets, URLs, Hub endpoints.
        prefer_mirrors: Ask the source only for what no mirror can give.
        headers: Sent to the origin of each source, and to no mirror or redirect elsewhere.
        checksums: The path or URL of a checksum list, which names the files under `source`.
        token: For the Hub. None looks where huggingface_hub does, and False sends none.
        cache_dir: The Hugging Face cache, instead of the usual one.
        content_disposition: Name the file of a URL as its server suggests.
        fresh: Drop what earlier calls left unfinished.
        delete: Remove the files that another version of the source left in the folder.
        max_bytes: Refuse files that total more than this many bytes, or text such as "20G".
        keep_going: Fetch all that can be fetched, and only then raise for what has failed.
        max_rate: Bytes a second, or text such as "50M".
        progress: True for a progress bar, or a function to call with each `Progress`.
        timeout: Seconds for the whole call. Without it, only a lack of progress ends it.

    Raises:
        aioresilient.errors.TransferError: One of its subclasses, which says what to do.
        TimeoutError: `timeout` has passed.
    """
    request = prefetch_request(source, to, options)
    return prefetch_result(request, await start(request, options.get("progress"), max_rate).wait())


@overload
def start_prefetch(
    source: SourceLike,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> Job[Path]: ...
@overload
def start_prefetch(
    source: SourceList,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> Job[list[Path]]: ...
def start_prefetch(
    source: SourceLike | SourceList,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[PrefetchOptions],
) -> Job[Path | list[Path]]:
    """Start a `prefetch` in the background, and return its `Job` at once. It needs no loop."""
    request = prefetch_request(source, to, options)
    call = start(request, options.get("progress"), max_rate)
    return Job(call, partial(prefetch_result, request))


async def fetch(
    url: StrPath,
    to: StrPath | None = None,
    *,
    max_rate: Rate = None,
    **options: Unpack[FetchOptions],
) -> Path:
    """Download one file, and return its path.

    Args:
        url: A URL, an object in a bucket, a file on the Hub or a local file.
        to: The file's path, unless it is a folder or ends in "/". By default, the current folder.
        sha256: The digest that the file must have.
        headers: Sent to the origin of `url`, and to no mirror or redirect elsewhere.

    The other options are as in `prefetch`.
    """
    [path] = await start(fetch_request(url, to, options), options.get("progress"), max_rate).wait()
    return path


async def upload(
    source: SourceLike, to: str, *, max_rate: Rate = None, **options: Unpack[UploadOptions]
) -> Manifest:
    """Upload a folder, file, repository, prefix, URL or manifest to a bucket, checked.

    What is there already is skipped, and what an earlier call left unfinished is resumed. A
    manifest is written last: `prefetch` of the prefix checks every byte against it, and refuses an
    upload that is unfinished.

    Args:
        source: Any one source that `prefetch` takes.
        to: `s3://bucket/prefix/`, or the same with `gs://` or `az://`. Without the last slash, it
            is the key of a single file.
        sha256: The digest that a single file must have.
        fresh: Abort what earlier calls left unfinished.
        delete: Remove the files that an earlier upload to `to` listed and this one does not,
            unless `include` or `exclude` leaves them aside.

    The other options and the errors are as in `prefetch`.

    Returns:
        The files as they are in the bucket, each with its SHA-256.
    """
    return await start_upload(source, to, max_rate, options).wait()
