"""The network clients that all calls of one engine share. Each is imported on first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from aioresilient._model.settings import Settings

if TYPE_CHECKING:
    from aioresilient._http.client import HttpClient
    from aioresilient._sources.bucket import Buckets


class Clients:
    def __init__(self, settings: Settings, *, spare: Callable[[], int]) -> None:
        """`spare` says how many more connections the engine could use now."""
        self._settings = settings
        self.parallel = settings.connections > 1
        self._spare = spare
        self._http: HttpClient | None = None
        self._buckets: Buckets | None = None

    @property
    def http(self) -> "HttpClient":
        if self._http is None:
            from aioresilient._http.client import HttpClient

            self._http = HttpClient(
                max_idle=self._settings.connections,
                transport=self._settings.transport,
                transient_statuses=self._settings.transient_statuses,
                spare=self._spare,
            )
        return self._http

    @property
    def buckets(self) -> "Buckets":
        if self._buckets is None:
            from aioresilient._sources.bucket import Buckets

            http = None if self._settings.transport else lambda: self.http
            self._buckets = Buckets(self._settings.buckets, http)
        return self._buckets

    def is_reachable(self, host: str) -> bool:
        """Whether `host` has ever accepted a connection."""
        return self._http is not None and self._http.is_reachable(host)

    def close_idle(self) -> None:
        if self._http is not None:
            self._http.close_idle()

    async def aclose(self) -> None:
        if self._http is not None:
            await self._http.aclose()
