"""HTTP/1.1 on one stream: send a request, parse the head, and deliver the body."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import aclosing

from aioresilient._http.address import Address, Origin, basic_authorization
from aioresilient._http.native.parser import INVALID, ChunkDecoder, Head, parse_head
from aioresilient._http.native.stream import PartialReadError, SocketStream, describe
from aioresilient._http.response import (
    READ_BATCH_SECONDS,
    Response,
    has_body,
    header_map,
    transient_error,
)
from aioresilient._http.transport import RequestBody
from aioresilient.errors import UnavailableError

MAX_HEAD_BYTES = 300 << 10
"""Of a reply's head, or of the framing between two bytes of a chunked body. As in curl."""
_HEAD_END = re.compile(rb"\n\r?\n")
_YIELD_AFTER_BYTES = 128 << 10
_EMPTY = memoryview(b"")


class Connection:
    def __init__(self, stream: SocketStream, origin: Origin, proxy: Address | None = None) -> None:
        self.stream = stream
        self.origin = origin
        self._proxy = proxy
        self._received = b""
        self._head_end = 0
        self._head: Head
        self._answered = False
        self._head_bytes = 0

    @property
    def replied(self) -> bool:
        """Whether any byte has come in reply to its latest request."""
        return self._head_bytes > 0

    async def send(
        self,
        method: str,
        address: Address,
        headers: Mapping[str, str],
        release: Callable[["Connection"], None],
        body: RequestBody | None = None,
    ) -> "NativeResponse":
        """`release` gets the connection after the body. A failure or a cancel closes it."""
        self._head_bytes, self._answered = 0, False
        try:
            await self.stream.send(self._request(method, address, headers))
            if body is None or await self._send_body(body):
                await self.stream.until(self._find_final_head)
            else:
                self._head.keep_alive = False
            head = self._head
            body_start, self._received = memoryview(self._received)[self._head_end :], b""
            self._head_end = 0
            return NativeResponse(self, method, address, head, body_start, release)
        except BaseException:
            self.stream.close()
            raise

    async def _send_body(self, body: RequestBody) -> bool:
        """False if the reply came first: a server that refuses a body may not read it."""
        stream = self.stream
        stream.limit_unsent()
        async with aclosing(body.chunks()) as chunks:
            async for chunk in chunks:
                rest = chunk
                while rest:
                    try:
                        count = stream.send_some(rest)
                    except OSError:
                        if self._find_final_head():
                            return False
                        raise
                    if count:
                        body.note_sent(count)
                    if rest := rest[count:]:
                        await stream.until_writable(self._find_final_head)
                        if self._answered:
                            return False
        return True

    def _find_final_head(self) -> bool:
        while not self._answered and self._find_head():
            self._head = parse_head(self._received[: self._head_end])
            self._answered = self._head.status >= 200
        return self._answered

    def _request(self, method: str, address: Address, headers: Mapping[str, str]) -> bytes:
        target = address.target
        if self._proxy is not None:
            target = address.normalized
            if login := self._proxy.login:
                headers = {**headers, "Proxy-Authorization": basic_authorization(login)}
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        return f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode(errors="surrogateescape")

    def _find_head(self) -> bool:
        if self._head_end:  # That of an interim reply.
            self._received, self._head_end = self._received[self._head_end :], 0
        searched = 0
        while not (end := _HEAD_END.search(self._received, searched)):
            if self._head_bytes > MAX_HEAD_BYTES:
                raise UnavailableError(
                    f"{self.origin.key} answered with headers over the limit of "
                    f"{MAX_HEAD_BYTES >> 10} KiB; check the URL"
                )
            if not (data := self.stream.receive()):
                if self.stream.ended:
                    raise ConnectionError("the connection was closed without a reply")
                return False
            searched = len(self._received) - 2
            self._received += data
            self._head_bytes += len(data)
        self._head_end = end.end()
        return True


class NativeResponse(Response):
    """Holds its connection until the body has come, has broken, or is closed."""

    def __init__(
        self,
        connection: Connection,
        method: str,
        address: Address,
        head: Head,
        body_start: memoryview,
        release: Callable[[Connection], None],
    ) -> None:
        super().__init__(address, head.status, header_map(head.fields))
        self._connection: Connection | None = connection
        self._stream = connection.stream
        self._keep_alive = head.keep_alive
        self._release = release
        self._failure: str | None = None
        self._buffer = _EMPTY
        self._filled = self._framing_bytes = 0
        self._batch_timer: asyncio.TimerHandle | None = None
        self._pending = body_start
        """Body bytes received before there was a buffer for them: one read at most."""
        self._remaining: int | None = None
        """Bytes still on the wire, if the head gives a length."""
        bodiless = not has_body(method, self.status)
        coding = "" if bodiless else self.headers.get("transfer-encoding", "").lower()
        if coding and not {*map(str.strip, coding.split(","))} <= {"identity", "chunked"}:
            raise ConnectionError("the reply has a transfer encoding that was not asked for")
        self._chunks = ChunkDecoder() if "chunked" in coding else None
        if method == "CONNECT":
            return
        if self._chunks:
            self._unchunk(self._chunks, bytes(body_start))
        elif (length := 0 if bodiless else self.length) is not None:
            self._pending, self._remaining = body_start[:length], length - len(body_start)
            if self._remaining <= 0:
                self._finish(reusable=self._remaining == 0)

    async def readinto(self, buffer: memoryview) -> int:
        self._buffer, self._filled = buffer, 0
        try:
            if not self._fill():
                await self._stream.until(self._fill)
            elif self._filled >= _YIELD_AFTER_BYTES:
                await asyncio.sleep(0)  # A fast connection must not starve the loop's other tasks.
        except OSError as error:  # Closed by another task.
            self._fail(describe(error))
        except BaseException:
            self.close()
            raise
        finally:
            self._buffer = _EMPTY
            self._cancel_batch_timer()
        if self._failure is not None and not self._filled:
            raise transient_error(self.address, self._failure)
        return self._filled

    def close(self) -> None:
        self._pending = _EMPTY
        self._failure = "the reply was closed"
        self._finish(reusable=False)

    def _fill(self) -> bool:
        """Move what has arrived into the buffer. True if there is no need to wait for more."""
        try:
            while self._move():
                pass
        except OSError as error:
            self._filled += error.count if isinstance(error, PartialReadError) else 0
            self._fail(describe(error))
        if self._connection is None or self._filled == len(self._buffer):
            return True
        if self._filled and self._batch_timer is None:
            self._batch_timer = asyncio.get_running_loop().call_later(
                READ_BATCH_SECONDS, self._stream.wake
            )
        return False

    def _move(self) -> bool:
        """Take one step, and say whether another could follow at once."""
        room = self._buffer[self._filled :]
        if self._pending:
            count = min(len(room), len(self._pending))
            room[:count] = self._pending[:count]
            self._pending = self._pending[count:]
            self._filled += count
            return count < len(room)
        if self._connection is None or not room:
            return False
        if self._chunks:
            if data := self._stream.receive():
                self._unchunk(self._chunks, data)
                return True
        else:
            count = self._stream.receive_into(room[: self._remaining])
            self._filled += count
            if self._remaining is not None:
                self._remaining -= count
        if self._remaining == 0:
            self._finish(reusable=True)
        elif self._stream.ended:
            if self._chunks or self._remaining:
                raise ConnectionError("the reply was cut short")
            self._finish(reusable=False)
        return False

    def _unchunk(self, chunks: ChunkDecoder, data: bytes) -> None:
        self._pending = memoryview(chunks.decode(data))
        self._framing_bytes = 0 if self._pending else self._framing_bytes + len(data)
        if chunks.complete:
            self._finish(reusable=not chunks.excess)
        elif chunks.invalid or self._framing_bytes > MAX_HEAD_BYTES:
            self._fail(INVALID)

    def _cancel_batch_timer(self) -> None:
        if self._batch_timer is not None:
            self._batch_timer.cancel()
            self._batch_timer = None

    def _fail(self, reason: str) -> None:
        if self._connection is not None:
            self._failure = reason
            self._finish(reusable=False)

    def _finish(self, *, reusable: bool) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        self._cancel_batch_timer()
        if reusable and self._keep_alive and not self._stream.has_unread():
            self._release(connection)
        else:
            self._stream.close()
