"""Where a file is served: asked once for all its ranges, and again when a signed URL expires."""

import asyncio

from aioresilient._http.address import Address, parse_address, redirected
from aioresilient._http.client import Credentials, HttpClient, is_redirect
from aioresilient._http.response import Response
from aioresilient._http.status import SUCCESS, is_transient_status, refusal
from aioresilient._model.failures import TransientError
from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import redact
from aioresilient.errors import AccessDeniedError

_EXPIRED = (401, 403, 404, 410)
_MAX_FAILED_HEADS = 3
"""In a row. Some servers meet HEAD with a 500, a closed connection or silence."""


class RedirectCache:
    """Any number of tasks may request at once."""

    def __init__(
        self, session: HttpClient, url: str, credentials: Credentials, locate: bool, streams: int
    ) -> None:
        self._streams = streams
        """Connections to open ahead, so that the file's ranges need not wait for them."""
        self._session = session
        self._url = url
        self._credentials = credentials
        self._wanted = locate
        self._useless = False
        """Each request follows its own redirects from now on."""
        self._refused = False
        """A fresh signed URL was refused."""
        self._located: Address | None = None
        self._refreshing = False
        self._on_trial: Address | None = None
        """The result of a refresh, until it has served."""
        self._turn = asyncio.Lock()
        self._failed_heads = 0
        self._failure: TransientError | None = None

    async def request(self, span: ByteRange | None) -> Response:
        """GET the file, or `span` of it. The status is the caller's to judge."""
        if self._wanted and (located := await self._request_located(span)):
            return located
        address = parse_address(self._url)
        for last in (self._refused, True):
            response = await self._session.request("GET", address, self._credentials, span)
            if response.address.origin.key == address.origin.key:
                return response
            self._wanted |= span is not None
            if not self._is_link_refused(response):
                return response
            await response.discard()
            if last:
                break
        raise AccessDeniedError(
            f"{response.address.origin.key} refuses even a fresh link to "
            f"{redact(self._url):.200} (HTTP {response.status}); "
            "check that your network allows that host, or use a mirror"
        )

    def _is_link_refused(self, response: Response) -> bool:
        if "x-error-code" in response.headers:  # A mirror has sent us to the Hub, which says more.
            return False
        if self._refused:
            return response.status in _EXPIRED
        return response.status in (401, 403) and "?" in response.address.target

    async def _request_located(self, span: ByteRange | None) -> Response | None:
        located = None
        for _ in range(2):
            if (located := await self._locate(stale=located)) is None:
                return None
            response = await self._session.request("GET", located, self._credentials, span)
            if response.status not in _EXPIRED:
                if located is self._on_trial:
                    self._on_trial = None
                return response
            await response.discard()
            if located is self._on_trial:
                break
        # It may be signed for one method or one range.
        self._useless = self._refused = True
        return None

    async def _locate(self, stale: Address | None) -> Address | None:
        """One task asks while the others wait. If it is cancelled, the next one does."""
        if stale is not None and self._located is stale:
            self._located, self._refreshing = None, True
        failure = self._failure
        async with self._turn:
            if self._located is None and not self._useless:
                if self._failure is not None and self._failure is not failure:
                    raise _copy(self._failure)
                try:
                    self._located = await self._ask()
                except TransientError as error:
                    self._failure = _copy(error)
                    self._failed_heads -= error.pushback
                    raise
                self._failed_heads = 0
                self._on_trial = self._located if self._refreshing else None
                self._useless = self._located is None
                if self._located is not None and not self._refreshing:
                    count = min(self._streams, self._session.spare())
                    self._session.preconnect(self._located.url, count)
            return None if self._useless else self._located

    async def _ask(self) -> Address | None:
        if self._failed_heads >= _MAX_FAILED_HEADS:
            return None
        self._failed_heads += 1  # Beforehand, since silence ends in a cancel.
        address, transient = parse_address(self._url), self._session.transient_statuses
        # Without Range, or the Hub would sign the URL for that range alone.
        response = await self._session.request("HEAD", address, self._credentials, same_origin=True)
        if is_transient_status(response.status, transient):
            raise await refusal(response, self._url, transient)
        await response.discard()
        if is_redirect(response):
            return redirected(response.address, response.headers["location"])
        moved = response.status in SUCCESS and response.address is not address
        return response.address if moved else None


def _copy(error: TransientError) -> TransientError:
    """Each task's retry adds its own notes and traceback."""
    return TransientError(str(error), retry_after=error.retry_after, pushback=error.pushback)
