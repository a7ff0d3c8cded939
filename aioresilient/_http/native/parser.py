"""A response's head, and the chunks of its body, parsed by httptools."""

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser


class ResponseParser:
    """Parses a whole head when it is made. Only a chunked body is fed to it afterwards."""

    def __init__(self, head: bytes) -> None:
        self.fields: list[tuple[bytes, bytes]] = []
        self.chunks: list[bytes] = []
        self.status = 0
        self.keep_alive = self.complete = False
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        # curl accepts these too. They endanger only proxies, which forward messages.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True, lenient_optional_cr_before_lf=True
        )
        self.feed(head)

    def feed(self, data: bytes | memoryview) -> None:
        assert self._parser is not None
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            if not self.complete or self.status < 200:
                raise ConnectionError("the reply is not valid HTTP") from None
            self.keep_alive = False  # The reply is whole, but something follows it.

    def release(self) -> None:
        """Break the cycle with the parser, which would otherwise wait for the garbage collector."""
        self._parser = None

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Not a trailer.
            self.fields.append((name, value))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if self.status:
            raise ConnectionError("a second reply came without a request")
        self.status = self._parser.get_status_code()
        self.keep_alive = self._parser.should_keep_alive()

    def on_body(self, data: bytes) -> None:
        self.chunks.append(data)

    def on_message_complete(self) -> None:
        self.complete = True
