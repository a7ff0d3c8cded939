"""The public client: one pool of connections, and the settings of all its calls."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from aioresilient._api.configure import checked_kinds, make_settings
from aioresilient._api.job import Job
from aioresilient._api.options import (
    FetchOptions,
    PrefetchOptions,
    ResolveOptions,
    SourceList,
    SourceOptions,
    UploadOptions,
    check_request,
    fetch_request,
    prefetch_request,
    prefetch_result,
    resolve_request,
    upload_request,
)
from aioresilient._api.runner import EngineRunner
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import SourceKind, SourceLike, StrPath
from aioresilient._model.settings import Timeouts
from aioresilient._retry import Retry
from aioresilient._tasks.threads import wait_through_cancels

if TYPE_CHECKING:
    import httpx2


class Client:
    """One pool of connections. Its callers share it, and share transfers of the same file.

    Any thread, event loop or forked child may use it. Making one starts nothing.

    Args:
        token: For the Hub alone. None looks where huggingface_hub does, and False sends none.
        endpoint: The Hub's URL, instead of `HF_ENDPOINT` or huggingface.co.
        headers: By origin, and sent to no other: `{"https://example.com": {"X-Key": "..."}}`.
        buckets: obstore's options by bucket: `{"s3://name": {"region": "eu-west-1"}}`.
        sources: The kinds that it accepts, of "hub", "http", "bucket" and "local"; by default all.
        connections: The most that it opens. It uses as many of them as add speed.
        max_rate: For all its calls together, in bytes a second or as text such as "50M".
        retry: A `Retry`, whose `attempts` and `timeout` count from the last new byte.
        transport: A function that makes an httpx2 transport. It is called on the I/O thread.
    """

    def __init__(
        self,
        *,
        token: str | bool | None = None,
        endpoint: str | None = None,
        headers: Mapping[str, Mapping[str, str]] | None = None,
        buckets: Mapping[str, Mapping[str, Any]] | None = None,
        sources: SourceKind | Iterable[SourceKind] | None = None,
        connections: int | None = None,
        max_rate: float | str | None = None,
        retry: Retry | None = None,
        transport: "Callable[[], httpx2.AsyncBaseTransport] | None" = None,
    ) -> None:
        settings = make_settings(
            token=token,
            endpoint=endpoint,
            headers=headers,
            buckets=buckets,
            connections=connections,
            max_rate=max_rate,
            retry=retry,
            transport=transport,
        )
        self._runner = EngineRunner(settings, checked_kinds(sources))

    @overload
    async def prefetch(
        self, source: SourceLike, to: StrPath | None = None, **options: Unpack[PrefetchOptions]
    ) -> Path: ...
    @overload
    async def prefetch(
        self, source: SourceList, to: StrPath | None = None, **options: Unpack[PrefetchOptions]
    ) -> list[Path]: ...
    async def prefetch(
        self,
        source: SourceLike | SourceList,
        to: StrPath | None = None,
        **options: Unpack[PrefetchOptions],
    ) -> Path | list[Path]:
        """`aioresilient.prefetch`, on this client."""
        request = prefetch_request(source, to, options)
        paths = await self._runner.download(request, options.get("progress")).wait()
        return prefetch_result(request, paths)

    @overload
    def start_prefetch(
        self, source: SourceLike, to: StrPath | None = None, **options: Unpack[PrefetchOptions]
    ) -> Job[Path]: ...
    @overload
    def start_prefetch(
        self, source: SourceList, to: StrPath | None = None, **options: Unpack[PrefetchOptions]
    ) -> Job[list[Path]]: ...
    def start_prefetch(
        self,
        source: SourceLike | SourceList,
        to: StrPath | None = None,
        **options: Unpack[PrefetchOptions],
    ) -> Job[Path | list[Path]]:
        """`aioresilient.start_prefetch`, on this client. Closing the client cancels the job."""
        request = prefetch_request(source, to, options)
        call = self._runner.download(request, options.get("progress"))
        return Job(call, partial(prefetch_result, request))

    async def fetch(
        self, url: StrPath, to: StrPath | None = None, **options: Unpack[FetchOptions]
    ) -> Path:
        """`aioresilient.fetch`, on this client."""
        request = fetch_request(url, to, options)
        [path] = await self._runner.download(request, options.get("progress")).wait()
        return path

    async def resolve(self, source: SourceLike, **options: Unpack[ResolveOptions]) -> Manifest:
        """List the files that `prefetch` would fetch, pinned to the version that is there now.

        With `hash=True`, it reads the files that have no strong digest, and records their SHA-256.
        """
        request = resolve_request(source, options)
        [resolved] = await self._runner.resolve(request, options.get("progress")).wait()
        return resolved.locked()

    async def check(
        self, manifest: Manifest, source: SourceLike | None = None, **options: Unpack[SourceOptions]
    ) -> None:
        """Raise an `IntegrityError` that says what changed, if the manifest's source has moved.

        `source` is by default the one that it names. Choose the files as `resolve` was told to.
        """
        request = check_request(manifest, source, options)
        changes = await self._runner.check(request, manifest, options.get("progress")).wait()
        changes.raise_if_any()

    async def download(
        self, manifest: Manifest, to: StrPath | None = None, **options: Unpack[PrefetchOptions]
    ) -> Path:
        """Fetch a manifest's files into `to`, the cache or the current folder, with no listing."""
        if not isinstance(manifest, Manifest):
            raise TypeError(
                "download takes a Manifest, from resolve or Manifest.from_json; "
                "use prefetch for any other source."
            )
        return await self.prefetch(manifest, to, **options)

    async def upload(
        self, source: SourceLike, to: str, **options: Unpack[UploadOptions]
    ) -> Manifest:
        """`aioresilient.upload`, on this client."""
        request = upload_request(source, to, options)
        return await self._runner.upload(request, to, options.get("progress")).wait()

    async def aclose(self) -> None:
        """Cancel its calls and jobs, wait for their clean-up, and close its connections."""
        if closing := self._runner.close():
            await wait_through_cancels(closing.watch())
            closing.result()

    def close(self) -> None:
        """`aclose`, for blocking code."""
        if closing := self._runner.close():
            closing.block()
            closing.result()

    async def __aenter__(self) -> Self:
        self._runner.check_open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        self._runner.check_open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def with_timeouts(client: Client, timeouts: Timeouts) -> Client:
    """The one hook for this package's tests: it replaces an unused client's internal timeouts."""
    runner = client._runner
    client._runner = EngineRunner(replace(runner.settings, timeouts=timeouts), runner.source_kinds)
    return client
