"""Parsing a response's head and chunks. A proxy must be strict; a client may be as lax as curl."""

import re

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

INVALID = "the reply is not valid HTTP"

_STATUS_LINE = re.compile(rb"HTTP/([0-9])(\.[0-9])?\s+([0-9]{3})\b")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_FIELD = re.compile(rb"([!#$%&'*+.^_`|~0-9A-Za-z-]+)[ \t]*:(.*)")
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_LENGTH_PADDING = re.compile(rb"^\+?0*(?=[0-9])")
_CHUNK_SIZE = re.compile(rb"\s*([0-9A-Fa-f]{1,16})\s*(?:;|$)")


def parse_head(data: bytes) -> "Head":
    try:
        return Head(data)
    except ConnectionError:
        return Head(_repaired(data))


class Head:
    """The status line and the headers, as httptools reports them."""

    def __init__(self, data: bytes) -> None:
        self.fields: list[tuple[bytes, bytes]] = []
        self.status = 0
        self.keep_alive = False
        self._parser = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True, lenient_optional_cr_before_lf=True, lenient_version=True
        )
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            raise ConnectionError(INVALID) from None
        finally:
            del self._parser  # The cycle would otherwise wait for the garbage collector.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.fields.append((name, value))

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self.keep_alive = self._parser.should_keep_alive()


def _repaired(head: bytes) -> bytes:
    """With lines unfolded (RFC 9112 5.2), equal lengths merged (RFC 9110 8.6), and junk dropped."""
    first, *lines = _CONTROL.sub(b" ", _FOLD.sub(b" ", head)).split(b"\n")
    if (status := _STATUS_LINE.match(first)) is None:
        return head
    repaired = [b"HTTP/%s%s %s" % status.groups(b".0")]
    for field in filter(None, map(_FIELD.match, lines)):
        name, values = field[1].lower(), [field[2].strip()]
        if name == b"content-length":
            values = [_LENGTH_PADDING.sub(b"", value.strip()) for value in field[2].split(b",")]
        repaired += [b"%s: %s" % (name, value) for value in values]
    return b"\r\n".join([*dict.fromkeys(repaired), b"", b""])


class ChunkDecoder:
    """Undoes `Transfer-Encoding: chunked`. Extensions and trailers are skipped unread."""

    def __init__(self) -> None:
        self.complete = self.invalid = False
        self.excess = b""
        """The start of an unfinished line, or what followed the complete body."""
        self._chunk_left = 0
        self._on_line = self._on_size

    def decode(self, data: bytes) -> bytes:
        data, position, output = self.excess + data, 0, []
        while position < len(data) and not (self.complete or self.invalid):
            if self._chunk_left:
                output.append(part := data[position : position + self._chunk_left])
                self._chunk_left -= len(part)
                position += len(part)
            elif end := data.find(b"\n", position) + 1:
                self._on_line(data[position:end].rstrip(b"\r\n"))
                position = end
            else:
                break
        self.excess = data[position:]
        return b"".join(output)

    def _on_size(self, line: bytes) -> None:
        if (size := _CHUNK_SIZE.match(line)) is None:
            self.invalid = True
            return
        self._chunk_left = int(size[1], 16)
        self._on_line = self._on_chunk_end if self._chunk_left else self._on_trailer

    def _on_chunk_end(self, line: bytes) -> None:
        self.invalid, self._on_line = bool(line), self._on_size

    def _on_trailer(self, line: bytes) -> None:
        self.complete = not line
