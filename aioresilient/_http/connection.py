"""HTTP/1.1 on one stream: send a request, parse the head, and deliver the body."""

import asyncio
import re
from collections.abc import Callable, Mapping

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from aioresilient._http.address import Address, Origin
from aioresilient._http.response import LINGER, Response, header_map, transient_error
from aioresilient._http.stream import BrokenAfter, SocketStream, describe

MAX_HEAD_BYTES = 256 << 10
"""Of a reply's head, or of the framing between two bytes of a chunked body."""
_HEAD_END = re.compile(rb"\n\r?\n")
_LONG_TURN = 128 << 10
_NOTHING = memoryview(b"")


class Connection:
    def __init__(self, stream: SocketStream, origin: Origin, proxy: Address | None = None) -> None:
        self.stream = stream
        self.origin = origin
        self._proxy = proxy
        self._received = b""
        self._head_end = 0
        self.heard = 0
        """Bytes received while waiting for the head of the latest reply."""
        self.rested = False
        """It has been in the pool, so the server may have dropped it meanwhile."""

    async def ask(
        self,
        method: str,
        address: Address,
        headers: Mapping[str, str],
        keep: Callable[["Connection"], None],
    ) -> "WireResponse":
        """`keep` gets the connection once the body has come. Any failure or cancel closes it."""
        self.heard = 0
        try:
            await self.stream.send(self._request(method, address, headers))
            await self.stream.until(self._find_head)
            while (head := self._parse_head()).status < 200:
                if not self._find_head():
                    await self.stream.until(self._find_head)
            early, self._received = memoryview(self._received), b""
            return WireResponse(self, method, address, head, early, keep)
        except BaseException:
            self.stream.close()
            raise

    def _request(self, method: str, address: Address, headers: Mapping[str, str]) -> bytes:
        target = address.target
        if self._proxy is not None:
            target = f"http://{address.origin.authority}{target}"
            if self._proxy.authorization:
                headers = {**headers, "Proxy-Authorization": self._proxy.authorization}
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        return f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode()

    def _find_head(self) -> bool:
        searched = 0
        while not (end := _HEAD_END.search(self._received, searched)):
            if self.heard > MAX_HEAD_BYTES:
                raise ConnectionError("the reply's headers are too long")
            if not (data := self.stream.receive()):
                if self.stream.ended:
                    raise ConnectionError("the connection was closed without a reply")
                return False
            searched = len(self._received) - 2
            self._received += data
            self.heard += len(data)
        self._head_end = end.end()
        return True

    def _parse_head(self) -> "Message":
        received, end = self._received, self._head_end
        self._received = received[end:]
        return Message(received[:end])


class Message:
    """Collects what the parser finds. Only a chunked body goes through it."""

    def __init__(self, head: bytes) -> None:
        self.fields: list[tuple[bytes, bytes]] = []
        self.chunks: list[bytes] = []
        self.status = 0
        self.keep_alive = self.complete = False
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        # What curl accepts. The danger is to proxies, which pass messages on.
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
        """Break the cycle with the parser, which would else wait for the garbage collector."""
        self._parser = None

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Not a trailer.
            self.fields.append((name, value))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if self.status:
            raise ConnectionError("a second reply came unasked")
        self.status = self._parser.get_status_code()
        self.keep_alive = self._parser.should_keep_alive()

    def on_body(self, data: bytes) -> None:
        self.chunks.append(data)

    def on_message_complete(self) -> None:
        self.complete = True


class WireResponse(Response):
    """Holds its connection until the body has come, has broken, or is closed."""

    def __init__(
        self,
        connection: Connection,
        method: str,
        address: Address,
        message: Message,
        early: memoryview,
        keep: Callable[[Connection], None],
    ) -> None:
        super().__init__(address, message.status, header_map(message.fields))
        self._connection: Connection | None = connection
        self._stream = connection.stream
        self._message = message
        self._keep = keep
        self._failure: str | None = None
        self._buffer = _NOTHING
        self._filled = self._framing = 0
        self._linger: asyncio.TimerHandle | None = None
        self._spare = early
        """Body bytes that came before anybody had room for them: one read's worth at most."""
        self._left: int | None = None
        """Bytes still on the wire, if the head tells."""
        bodiless = method != "GET" or self.status in (204, 304)
        coding = "" if bodiless else self.headers.get("transfer-encoding", "").lower()
        if coding not in ("", "identity", "chunked"):
            raise ConnectionError("the reply has a transfer encoding that was not asked for")
        self._chunked = coding == "chunked"
        if method == "CONNECT":
            return
        if self._chunked:
            self._unchunk(early)
        elif (length := 0 if bodiless else self.length) is not None:
            self._spare, self._left = early[:length], length - len(early)
            if self._left <= 0:
                self._finish(reusable=self._left == 0)

    async def readinto(self, buffer: memoryview) -> int:
        self._buffer, self._filled = buffer, 0
        try:
            if not self._fill():
                await self._stream.until(self._fill)
            elif self._filled >= _LONG_TURN:
                await asyncio.sleep(0)  # A fast link must not keep the loop to itself.
        except OSError as error:  # Closed by another task.
            self._fail(describe(error))
        except BaseException:
            self.close()
            raise
        finally:
            self._buffer = _NOTHING
            self._stop_lingering()
        if self._failure is not None and not self._filled:
            raise transient_error(self.address, self._failure)
        return self._filled

    def close(self) -> None:
        self._spare = _NOTHING
        self._failure = "the reply was closed"
        self._finish(reusable=False)

    def _fill(self) -> bool:
        """Move what has arrived into the lent buffer. True if there is no need to wait for more."""
        try:
            while self._move():
                pass
        except OSError as error:
            self._filled += error.count if isinstance(error, BrokenAfter) else 0
            self._fail(describe(error))
        if self._connection is None or self._filled == len(self._buffer):
            return True
        if self._filled and self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(LINGER, self._stream.wake)
        return False

    def _move(self) -> bool:
        """Take one step, and say whether another could follow at once."""
        room = self._buffer[self._filled :]
        if self._spare:
            count = min(len(room), len(self._spare))
            room[:count] = self._spare[:count]
            self._spare = self._spare[count:]
            self._filled += count
            return count < len(room)
        if self._connection is None or not room:
            return False
        if self._chunked:
            if data := self._stream.receive():
                self._unchunk(data)
                return True
        else:
            count = self._stream.receive_into(room[: self._left])
            self._filled += count
            if self._left is not None:
                self._left -= count
        if self._left == 0:
            self._finish(reusable=True)
        elif self._stream.ended:
            if self._chunked or self._left:
                raise ConnectionError("the reply was cut short")
            self._finish(reusable=False)
        return False

    def _unchunk(self, data: bytes | memoryview) -> None:
        message = self._message
        try:
            message.feed(data)
        except ConnectionError as error:
            self._fail(str(error))
        self._spare = memoryview(b"".join(message.chunks))
        message.chunks.clear()
        self._framing = 0 if self._spare else self._framing + len(data)
        if message.complete:
            self._finish(reusable=True)
        elif self._framing > MAX_HEAD_BYTES:
            self._fail("the reply is not valid HTTP")

    def _stop_lingering(self) -> None:
        if self._linger is not None:
            self._linger.cancel()
            self._linger = None

    def _fail(self, reason: str) -> None:
        if self._connection is not None:
            self._failure = reason
            self._finish(reusable=False)

    def _finish(self, *, reusable: bool) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        self._message.release()
        self._stop_lingering()
        if reusable and self._message.keep_alive and not self._stream.has_unread():
            self._keep(connection)
        else:
            self._stream.close()
