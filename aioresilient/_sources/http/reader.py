"""One file at one URL. A reply is believed for what its headers say, not for what was asked."""

import contextlib
import re
import zlib
from dataclasses import dataclass

from aioresilient._http.client import Credentials, HttpClient
from aioresilient._http.decode import Decoded, encoding_of
from aioresilient._http.response import Body, Response, read_up_to, transient_error
from aioresilient._http.status import SUCCESS, refusal
from aioresilient._model.failures import TransientError
from aioresilient._model.ranges import ByteRange
from aioresilient._model.refusals import unexplained
from aioresilient._model.scheduler import LONGEST_REQUEST
from aioresilient._model.urls import file_name, origin_of, redact
from aioresilient._sources.base import Reply
from aioresilient._sources.http import web_pages
from aioresilient._sources.http.redirects import RedirectCache
from aioresilient._sources.http.validators import VersionCheck, is_weak, version_of
from aioresilient.errors import IntegrityError, TransferError

_CONTENT_RANGE = re.compile(
    r"bytes[ =]*(?:([0-9]{1,19})-([0-9]{1,19})|\*) */ *(?:([0-9]{1,19})|\*)", re.IGNORECASE
)
_SUFFIXES = {"gzip": (".gz", ".tgz", ".svgz"), "zstd": (".zst",), "br": (".br",)}
_GZIP_MAGIC = b"\x1f\x8b"
_SAMPLE = 4096
_RANGE_REFUSED = (400, 416, 501)
_PLAIN_EVERY = 3
"""While all ranged requests fail, every so many tries is a plain request."""


@dataclass(slots=True)
class HttpReply:
    response: Response
    body: Body
    offset: int
    size: int | None
    ranged: bool
    left: int | None = None
    """Bytes that `Content-Range` promises, where the framing does not hold the server to them."""
    sample: bytes = b""
    """The start of the body, if it has been read already."""
    version: str | None = None
    weak: bool = False

    async def peek(self, limit: int) -> bytes:
        """The first bytes, which `readinto` then gives again."""
        start = bytearray()
        await read_up_to(self, limit, start)
        self.sample = bytes(start) + self.sample
        return bytes(start)

    async def readinto(self, buffer: memoryview) -> int:
        if self.sample:
            count = min(len(buffer), len(self.sample))
            buffer[:count], self.sample = self.sample[:count], self.sample[count:]
            return count
        if self.left is None:
            return await self.body.readinto(buffer)
        if not self.left:
            return 0
        if not (count := await self.body.readinto(buffer[: self.left])):
            raise transient_error(self.response.address, "the reply was cut short")
        self.left -= count
        if not self.left:
            await self.response.discard()  # The last chunk's end, to keep the connection.
        return count

    def close(self) -> None:
        self.response.close()


class HttpReader:
    """Any number of tasks may open spans at once."""

    def __init__(
        self,
        session: HttpClient,
        url: str,
        credentials: Credentials,
        *,
        size: int | None,
        version: str | None,
        has_digest: bool,
        locate: bool,
        saved_as: str = "",
    ) -> None:
        self.name = redact(url)
        self.host = origin_of(url)
        self.decodes = True
        self._session = session
        self._locator = RedirectCache(session, url, credentials, locate, size or 0)
        self._size = size
        self._version = VersionCheck(self.name, version)
        self._has_digest = has_digest
        self._ranges_work = True
        self._failures = 0
        """In a row, before any range has been served."""
        self._has_served_range = False
        self._url = url
        self._saved_as = saved_as
        self._is_the_file = False
        """It is labelled as text, but has been seen to be the file."""

    async def open(self, span: ByteRange | None) -> Reply:
        reply = await self._open_range_or_whole(span)
        try:
            if self._may_be_page_instead(reply):
                await self._refuse_page(reply, span)
        except BaseException:
            reply.close()
            raise
        return reply

    def _may_be_page_instead(self, reply: HttpReply) -> bool:
        if self._is_the_file or not web_pages.is_labelled_text(reply.response.headers):
            return False
        # The digest has the last word, unless the size shows already that it cannot match.
        if self._has_digest and (None in (self._size, reply.size) or self._size == reply.size):
            return False
        return web_pages.belies_names(reply.response.headers, file_name(self._url), self._saved_as)

    async def _refuse_page(self, reply: HttpReply, span: ByteRange | None) -> None:
        if span is None or not reply.ranged or (span[0] == 0 and span[1] >= web_pages.SAMPLE):
            start = await reply.peek(web_pages.SAMPLE)
        else:
            with contextlib.closing(await self._open_range_or_whole(None)) as whole:
                start = await whole.peek(web_pages.SAMPLE)
        if stand_in := web_pages.stand_in(start):
            error = IntegrityError(
                f"{self.name:.200} answered with {stand_in} and not the file; "
                "log in, or use the direct download link"
            )
            # A firewall may turn a `Range` header away with a page.
            raise error if span is None or reply.ranged else unexplained(error)
        self._is_the_file = True

    async def _open_range_or_whole(self, span: ByteRange | None) -> HttpReply:
        if span is not None and self._ranges_work:
            open_range = self._open if self._has_served_range else self._open_first_range
            if reply := await open_range(span):
                return reply
            self._ranges_work = False
        if reply := await self._open(None):
            reply.ranged &= self._ranges_work
            return reply
        raise TransientError(
            f"{self.name:.200}: the reply does not say which part of the file it holds"
        )

    async def _open_first_range(self, span: ByteRange) -> HttpReply | None:
        """Some servers fail on `Range` in a way that looks like an outage: by a 500, or a reset."""
        plain = None
        try:
            if (self._failures + 1) % _PLAIN_EVERY == 0:
                with contextlib.suppress(TransferError):  # A huge file may come only in ranges.
                    plain = await self._open(None)
            reply = await self._open(span)  # Also beside a plain reply: an outage may have ended.
        except TransientError as error:
            self._failures = 0 if error.pushback or plain else self._failures + 1
            if plain is None:
                raise
            reply, plain = plain, None
        finally:
            if plain is not None:
                self._failures = 0
                plain.close()
        self._has_served_range |= reply is not None and reply.ranged
        return reply

    async def _open(self, span: ByteRange | None) -> HttpReply | None:
        """None if there is no telling where the reply's bytes belong."""
        response = await self._locator.request(span)
        reply = None
        try:
            if response.status in _RANGE_REFUSED and span is not None:
                await response.discard()
                return self._past_the_end(response, span)
            if response.status not in SUCCESS:
                raise await refusal(response, self.name, self._session.transient_statuses)
            headers = response.headers
            version = version_of(headers) if self._has_digest else self._version.check(headers)
            if reply := await self._interpret(response, span):
                reply.version, reply.weak = version, is_weak(headers)
            return reply
        finally:
            if reply is None:
                response.close()

    def _past_the_end(self, response: Response, span: ByteRange) -> HttpReply | None:
        total = _content_range(response)[1]
        if total is None or not total <= span[0] > 0:
            return None
        version = self._version.expected
        return HttpReply(response, response, span[0], total, True, left=0, version=version)

    async def _interpret(self, response: Response, span: ByteRange | None) -> HttpReply | None:
        part, total = _content_range(response)
        if response.headers.get("content-type", "").lower().startswith("multipart/byteranges"):
            return None
        if part is None and response.status == 206:
            return None
        if self.decodes and (encoding := encoding_of(response)):
            stored = self._is_stored_compressed(encoding, total if part else response.length)
            if span is None and (part is None or part == (0, total)):
                return await self._whole_compressed(response, encoding, stored)
            if not stored or (total or 0) <= _SAMPLE:
                return None
        if part is not None:
            total = self._size if total is None else total
            length = part[1] - part[0]
            if total is not None and part[1] <= total and (response.length or 0) <= length:
                left = None if response.length == length else length
                ignored = span is not None and span[0] > 0 and part == (0, total)
                return HttpReply(response, response, part[0], total, not ignored, left)
            if span is not None or response.status == 206:
                return None
        if span is None or self._is_whole(response.length, span):
            return HttpReply(response, response, 0, response.length, False)
        return None

    def _is_whole(self, length: int | None, span: ByteRange) -> bool:
        """Whether a plain 200 to a ranged request is surely the file, and not the slice."""
        start, stop = span
        if span == (0, LONGEST_REQUEST):
            return True
        if self._size is not None and start == 0 and stop >= self._size:
            return length != stop or stop == self._size
        if length is None:
            return False
        if length == self._size or length > stop - start:
            return True
        return start == 0 and length < stop

    def _is_stored_compressed(self, encoding: str, size: int | None) -> bool:
        """Servers also put `Content-Encoding` on files such as .tar.gz, which must stay as is."""
        if size is not None and self._size is not None:
            return size == self._size
        return self._is_named_as(encoding)

    def _is_named_as(self, encoding: str) -> bool:
        """Not by a redirect's target, which may be a precompressed copy of a plain file."""
        suffixes = _SUFFIXES.get(encoding, ())
        return self.name.lower().endswith(suffixes) or self._saved_as.lower().endswith(suffixes)

    async def _whole_compressed(self, response: Response, encoding: str, stored: bool) -> HttpReply:
        sample = bytearray()
        if stored and encoding == "gzip":
            await read_up_to(response, _SAMPLE, sample)
            stored = not self._was_compressed_on_the_way(bytes(sample), response.length)
        if stored:
            return HttpReply(response, response, 0, response.length, False, sample=bytes(sample))
        return HttpReply(response, Decoded(response, bytes(sample)), 0, None, False)

    def _was_compressed_on_the_way(self, sample: bytes, length: int | None) -> bool:
        """The exceptions: a .gz compressed twice, and a small file whose size gzip leaves as is."""
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            inside = inflater.decompress(sample, _SAMPLE + 1)
        except zlib.error:
            return False
        if self._is_named_as("gzip"):
            return inside.startswith(_GZIP_MAGIC) and (length is None or length != self._size)
        return inflater.eof and len(inside) == self._size


def _content_range(response: Response) -> tuple[ByteRange | None, int | None]:
    """The part, and the size of the whole, as far as they are told."""
    match = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    if match is None:
        return None, None
    first, last, total = (None if text is None else int(text) for text in match.groups())
    if first is None or last is None or first > last:
        return None, total
    return (first, last + 1), total
