"""The Hub's endpoint as a source: HTTP, with the token and the variables of huggingface_hub."""

from typing import TYPE_CHECKING

from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import origin_of
from aioresilient._sources import hub_env
from aioresilient._sources.clients import Clients
from aioresilient._sources.http.source import HttpSource
from aioresilient._tasks.pools import disk_threads

if TYPE_CHECKING:
    from aioresilient._http.client import Page


class HubSource(HttpSource):
    def __init__(
        self,
        clients: Clients,
        credentials: dict[str, dict[str, str]],
        *,
        endpoint: str | None,
        token: str | bool | None,
    ) -> None:
        super().__init__(clients, credentials)
        self.endpoint = (endpoint or hub_env.endpoint()).rstrip("/")
        self.is_chosen = bool(endpoint or hub_env.chosen_endpoint())
        """The user has named the endpoint."""
        self.origin = origin_of(self.endpoint)
        self.offline = hub_env.is_offline()
        # A mirror of the Hub may be slow to answer while it fetches a file itself.
        self.reply_timeout = hub_env.download_timeout()
        self._headers = credentials.setdefault(self.origin, {})
        self._token = token
        self._prepared = False

    async def get_once(
        self, url: str, token: str | None, span: ByteRange | None, *, limit: int, silence: float
    ) -> "Page":
        """One try. With `token`, none of the call's credentials is sent, to whatever origin."""
        own = {origin_of(url): {"Authorization": f"Bearer {token}"}}
        credentials = self._credentials if token is None else own
        return await self._clients.http.get(
            url, credentials, limit=limit, silence=silence, span=span
        )

    async def token(self) -> str | None:
        if hub_env.token_may_block(self._token):
            return await disk_threads.run(hub_env.find_token, self._token)
        return hub_env.find_token(self._token)

    async def prepare(self, url: str) -> None:
        """Look for the token only now, since that can be slow, and a warm cache needs none."""
        if self._prepared:
            return
        token = await self.token()
        own = hub_env.client_headers() | ({"Authorization": f"Bearer {token}"} if token else {})
        given = set(map(str.lower, self._headers))
        self._headers.update((name, own[name]) for name in own if name.lower() not in given)
        self._prepared = True
