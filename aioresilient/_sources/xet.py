"""The Hub's Xet service, as far as it tells how files are made up. No file's bytes come from it.

Its answers only ever save time. So each request gets one try, fails as a `XetError`, and queues
under a host name of its own: a refusal cannot pause the Hub, or open a breaker, for the download.
The protocol is at https://huggingface.co/docs/xet.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

from aioresilient._model.failures import TransientError
from aioresilient._model.json_text import parse_json
from aioresilient._model.location import RepoLocation
from aioresilient._model.ranges import ByteRange
from aioresilient._model.shared_ranges import Term
from aioresilient._model.urls import HTTP_SCHEMES, join, origin_of, redact, scheme_of
from aioresilient._sources.base import Retrier
from aioresilient._sources.hub import file_head_of, files_url
from aioresilient._sources.hub_source import HubSource
from aioresilient.errors import AccessDeniedError, TransferError, UnavailableError

T = TypeVar("T")

_LARGEST_REPLY = 16 << 20
_SILENCE = 15.0
_PAUSE = 5.0
"""After a 429 or a 503 that names no time."""


class XetError(TransferError):
    """The service gave no answer that can be used."""


class _RefusedError(XetError):
    """It does not accept the token."""


@dataclass(slots=True)
class _Token:
    url: str
    value: str
    renewable: bool
    """False for a renewal until it has been accepted, since another would be refused too."""


class XetService:
    """One call's requests. `commit` is a repository, with a full commit as its revision."""

    def __init__(self, hub: HubSource, retrier: Retrier, *, connections: int) -> None:
        self._hub = hub
        self._retrier = retrier
        self._connections = asyncio.Semaphore(connections)
        self._tokens: dict[str, _Token | None] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._version = "v2"
        self._paused_until = 0.0

    async def file_id(self, commit: RepoLocation, path: str, size: int) -> str:
        """For a file whose listing is not at hand."""
        url = join(files_url(self._hub.endpoint, commit, commit.revision), path)
        response = await self._hub.head(url, self._apart)
        record = (file_head_of(response).record if response else None) or {}
        if "xet_hash" not in record or record["size"] != size:
            raise XetError(f"{redact(url):.200} has no Xet id for a file of this size")
        return str(record["xet_hash"])

    async def terms(self, commit: RepoLocation, file: str, size: int) -> list[Term]:
        terms = await self._reconstruct(commit, file, None)
        if terms[0].offset != 0 or terms[-1].offset + terms[-1].length != size:
            raise XetError("a reconstruction does not add up to its file")
        return terms

    async def term_at(self, commit: RepoLocation, file: str, offset: int) -> Term:
        """The chunk that holds this byte, or its whole term if the server does not trim it."""
        return (await self._reconstruct(commit, file, (offset, offset + 1)))[0]

    async def _reconstruct(
        self, commit: RepoLocation, file: str, span: ByteRange | None
    ) -> list[Term]:
        token = await self._token(commit)
        try:
            reply = await self._ask(token, file, span)
        except _RefusedError:  # This also tells of a token's end, and needs no right clock.
            reply = await self._ask(await self._token(commit, refused=token), file, span)
        return _terms_in(reply, file, span[0] if span else 0)

    async def _ask(self, token: _Token, file: str, span: ByteRange | None) -> object:
        def url(version: str) -> str:
            return f"{token.url}/{version}/reconstructions/{file}"

        version = self._version
        try:
            reply = await self._get(url(version), token, span)
        except XetError as error:
            if version == "v1" or span is not None or isinstance(error, _RefusedError):
                raise
            reply = await self._get(url("v1"), token, span)
            self._version = "v1"
        token.renewable = True
        return reply

    async def _token(self, commit: RepoLocation, refused: _Token | None = None) -> _Token:
        url = f"{self._hub.endpoint}/{commit.api_path}/xet-read-token/{commit.revision}"
        async with self._locks[url]:
            renew = refused is not None and self._tokens[url] is refused
            if url not in self._tokens or renew:
                if refused is not None and not refused.renewable:
                    raise XetError("the Xet service refuses its own tokens")
                try:
                    self._tokens[url] = _token_in(await self._get(url), renewable=not renew)
                except XetError:
                    self._tokens[url] = None
                    raise
        if (token := self._tokens[url]) is None:
            raise XetError("the Hub has given no Xet token")
        return token

    async def _get(
        self, url: str, token: _Token | None = None, span: ByteRange | None = None
    ) -> object:
        """With `token` alone, and without one with the Hub's credentials."""

        async def request(timeout: float) -> object:
            if monotonic() < self._paused_until:
                raise XetError("the Xet service has asked for a pause")
            bearer = token.value if token else None
            try:
                page = await self._hub.get_once(
                    url, bearer, span, limit=_LARGEST_REPLY, silence=_SILENCE
                )
                return parse_json(page.body, f"the reply of {redact(url):.200}")
            except (TransferError, OSError) as error:
                if isinstance(error, TransientError) and error.pushback:
                    self._paused_until = monotonic() + (error.retry_after or _PAUSE)
                failure = _RefusedError if isinstance(error, AccessDeniedError) else XetError
                message = str(error)
            raise failure(message)  # With no cause, by which a policy might call it transient.

        await self._hub.prepare(url)
        return await self._apart(request, origin_of(url), redact(url))

    async def _apart(self, request: Callable[[float], Awaitable[T]], host: str, name: str) -> T:
        async with self._connections:
            try:
                return await self._retrier(request, f"{host} (Xet)", name)
            except UnavailableError as error:  # The policy's breaker has turned it away.
                raise XetError(str(error)) from None


def _token_in(reply: object, *, renewable: bool) -> _Token:
    match reply:
        case {"casUrl": str(url), "accessToken": str(value)} if scheme_of(url) in HTTP_SCHEMES:
            return _Token(url.rstrip("/"), value, renewable)
    raise XetError("the Hub's reply holds no Xet token")


def _terms_in(reply: object, file: str, asked_from: int) -> list[Term]:
    match reply:
        case {"offset_into_first_range": int(skipped), "terms": [_, *_] as items}:
            offset, terms = asked_from - skipped, []
        case _:
            raise XetError("a reconstruction has no terms")
    for item in items:
        match item:
            case {
                "hash": str(xorb),
                "unpacked_length": int(length),
                "range": {"start": int(first), "end": int(end)},
            } if first >= 0 and 0 < end - first <= length:
                terms.append(Term(file, offset, length, xorb, first, end))
                offset += length
            case _:
                raise XetError("a reconstruction has a malformed term")
    return terms
