"""Where a file's URL redirects to: resolved once for all ranges, and again if that link expires."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from aioresilient._http.address import Address, parse_address, redirected
from aioresilient._http.client import Credentials, HttpClient, is_redirect
from aioresilient._http.cookies import Cookies
from aioresilient._http.response import Response
from aioresilient._http.status import SUCCESS, is_transient_status, refusal
from aioresilient._model.failures import TransientError
from aioresilient._model.ranges import ByteRange
from aioresilient._model.refusals import unexplained
from aioresilient._model.urls import redact
from aioresilient.errors import AccessDeniedError

_DENIED = (401, 403, 404, 410)
_MAX_FAILURES = 3
"""In a row: of HEAD, which some servers meet with a 500 or silence, or of a link that worked."""


@dataclass(eq=False, slots=True)
class _Link:
    """The target of the redirect, usually a signed URL."""

    address: Address
    is_refresh: bool
    has_worked: bool = False
    is_final: bool = False
    """It has served the file itself, with no further redirect."""
    failures: int = 0


class RedirectCache:
    """All requests for one file at one URL. Any number of tasks may make them at once."""

    def __init__(
        self, client: HttpClient, url: str, credentials: Credentials, resolve: bool, size: int
    ) -> None:
        self._client = client
        self._url = url
        self._credentials = credentials
        self._cookies = Cookies()
        self._size = size
        self._expects_redirect = resolve
        self._disabled = False
        """Each request follows its own redirects from now on."""
        self._fresh_link_refused = False
        self._link: _Link | None = None
        self._resolving = asyncio.Lock()
        self._failed_heads = 0
        self._head_failure: TransientError | None = None
        self._has_resolved = False

    async def request(self, span: ByteRange | None) -> Response:
        """GET the file, or `span` of it. The caller judges the status."""
        if self._expects_redirect and (from_link := await self._request_link(span)):
            return from_link
        address = parse_address(self._url)
        for last in (self._fresh_link_refused, True):
            response = await self._get(address, span)
            if response.address.origin.key != address.origin.key:
                self._expects_redirect |= span is not None
            if response.address.origin.inherits_from(address.origin):
                return response
            if not self._is_link_denied(response):
                return response
            await response.discard()
            if last:
                break
        denial = AccessDeniedError(
            f"{response.address.origin.key} refuses even a fresh link to "
            f"{redact(self._url):.200} (HTTP {response.status}); "
            "check that your network allows that host, or use a mirror"
        )
        raise unexplained(denial)

    def _get(self, address: Address, span: ByteRange | None) -> Awaitable[Response]:
        return self._client.request("GET", address, self._credentials, span, cookies=self._cookies)

    def _is_link_denied(self, response: Response) -> bool:
        if "x-error-code" in response.headers:  # A mirror has sent us to the Hub, which says more.
            return False
        if self._fresh_link_refused:
            return response.status in _DENIED
        return response.status in (401, 403) and "?" in response.address.target

    async def _request_link(self, span: ByteRange | None) -> Response | None:
        """None if the link cannot be shared: it may be signed for one method or one range."""
        for _ in range(2):
            if (link := await self._current_link()) is None:
                return None
            try:
                response = await self._get(link.address, span)
            except TransientError:
                self._count_failure(link)
                raise
            if is_transient_status(response.status, self._client.transient_statuses):
                if response.status != 429:
                    self._count_failure(link)
                return response
            if not _is_refusal(response, link):
                link.has_worked, link.failures = True, 0
                link.is_final = response.address is link.address
                return response
            await response.discard()
            if link.is_refresh and not link.has_worked:
                break
            self._forget(link)
        self._disabled = self._fresh_link_refused = True
        return None

    def _count_failure(self, link: _Link) -> None:
        """A store may report an expired link as its own error, and a new one may lead elsewhere."""
        link.failures += 1
        if link.has_worked and link.failures >= _MAX_FAILURES:
            self._forget(link)

    def _forget(self, link: _Link) -> None:
        if self._link is link:
            self._link = None

    async def _current_link(self) -> _Link | None:
        """One task resolves it while the others wait. If it is cancelled, the next one does."""
        earlier_failure = self._head_failure
        async with self._resolving:
            if self._link is None and not self._disabled:
                if self._head_failure is not None and self._head_failure is not earlier_failure:
                    raise _copy(self._head_failure)
                try:
                    address = await self._resolve()
                except TransientError as error:
                    self._head_failure = _copy(error)
                    self._failed_heads -= error.pushback
                    raise
                self._failed_heads = 0
                self._adopt(address)
            return None if self._disabled else self._link

    def _adopt(self, address: Address | None) -> None:
        if address is None:
            self._disabled = True
            return
        self._link = _Link(address, is_refresh=self._has_resolved)
        if not self._has_resolved:
            self._client.preconnect_for_ranges(address.url, self._size)
        self._has_resolved = True

    async def _resolve(self) -> Address | None:
        if self._failed_heads >= _MAX_FAILURES:
            return None
        self._failed_heads += 1  # Beforehand, since a timeout cancels this.
        address, transient = parse_address(self._url), self._client.transient_statuses
        # Without Range, or the Hub would sign the URL for that range alone.
        response = await self._client.request(
            "HEAD", address, self._credentials, same_origin=True, cookies=self._cookies
        )
        if is_transient_status(response.status, transient):
            raise await refusal(response, self._url, transient)
        await response.discard()
        if is_redirect(response):
            return redirected(response.address, response.headers["location"])
        moved = response.status in SUCCESS and response.address is not address
        return response.address if moved else None


def _is_refusal(response: Response, link: _Link) -> bool:
    """Stores differ in how they refuse an expired link: any status, or a redirect to a page."""
    if response.status not in SUCCESS:
        return response.status != 416  # That one is about the range.
    return link.is_final and response.address is not link.address


def _copy(error: TransientError) -> TransientError:
    """Each task's retry adds its own notes and traceback."""
    return TransientError(str(error), retry_after=error.retry_after, pushback=error.pushback)
