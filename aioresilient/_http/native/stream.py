"""A non-blocking socket, plain or TLS, that reads on demand into the caller's buffer.

The loop's own transports push: they buffer and copy ciphertext, cannot be closed at once, and keep
reading when no buffer is free. Here unread bytes stay in the kernel, and TCP slows the peer.
"""

import asyncio
import contextlib
import errno
import os
import socket
import ssl
from collections.abc import Callable
from typing import Any

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_READ_SIZE = 64 << 10
_MOST_UNSENT = 256 << 10


class SocketStream:
    """For one task at a time. Failures are `OSError`s."""

    def __init__(self, sock: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket = sock
        self._read_into: Callable[[int, memoryview], Any] = lambda _, room: sock.recv_into(room)
        self._descriptor = sock.fileno()
        self._watched = False
        self._step: Callable[[], bool] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._on_stale: Callable[[], None] | None = None
        self.ended = False
        """The peer has closed, and all that it sent has been read."""

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        name = host.partition("%")[0].rstrip(".").encode()  # Text would import the idna codec.
        self._socket = secure = context.wrap_socket(
            self._socket, server_hostname=name, do_handshake_on_connect=False
        )
        self._read_into = secure.read  # `recv_into` only wraps it.
        while True:
            try:
                return secure.do_handshake()
            except _WOULD_BLOCK as block:
                await self._wait_until_ready(block)
            except (ssl.SSLEOFError, ConnectionResetError):
                raise ConnectionResetError(
                    "it closed the connection in the TLS handshake; "
                    "check any firewall, or write http:// if that port has no TLS"
                ) from None

    async def send(self, data: bytes) -> None:
        while data:
            try:
                data = data[self._socket.send(data) :]
            except _WOULD_BLOCK as block:
                await self._wait_until_ready(block)

    def limit_unsent(self) -> None:
        """Megabytes that wait in the kernel would hide how fast the peer takes them."""
        with contextlib.suppress(OSError, AttributeError):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)

    def send_some(self, data: memoryview) -> int:
        """As much as the kernel takes now."""
        sent = 0
        with contextlib.suppress(*_WOULD_BLOCK):
            while sent < len(data):  # TLS takes one record to a call.
                sent += self._socket.send(data[sent:])
        return sent

    async def until_writable(self, step: Callable[[], bool]) -> None:
        """As `until`, but it also ends when more can be sent."""
        self._loop.add_writer(self._descriptor, self.wake)
        try:
            await self.until(step)
        finally:
            self._loop.remove_writer(self._descriptor)

    def receive(self) -> bytes:
        """Some of what has arrived; nothing if none has, or at the end."""
        try:
            data = self._socket.recv(_READ_SIZE)
        except _WOULD_BLOCK:
            return b""
        self.ended = not data
        return data

    def receive_into(self, buffer: memoryview) -> int:
        """As `receive`, but as much as fits. Raises `PartialReadError`."""
        filled, size, read = 0, len(buffer), self._read_into
        try:
            while filled < size:  # TLS gives one record, of 16 KiB at most, to a call.
                count = read(size - filled, buffer[filled:])
                if not count:
                    self.ended = True
                    break
                filled += count
        except _WOULD_BLOCK:
            pass
        except OSError as error:
            raise PartialReadError(filled, error) from None
        return filled

    async def until(self, step: Callable[[], bool]) -> None:
        """Call `step` whenever bytes arrive, without waking the task, until it returns true."""
        self._watch()
        self._step = step
        self._waiter = waiter = self._loop.create_future()
        try:
            await waiter
        finally:
            if self._waiter is waiter:
                self._step = self._waiter = None

    def wake(self) -> None:
        """End the wait in `until`."""
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def watch_idle(self, on_stale: Callable[[], None]) -> None:
        """Until `unwatch_idle`, call `on_stale` if the peer closes or sends anything."""
        self._on_stale = on_stale
        self._watch()

    def unwatch_idle(self) -> None:
        self._on_stale = None

    def has_unread(self) -> bool:
        """Whether TLS holds decrypted bytes, which do not make the socket readable."""
        return isinstance(self._socket, ssl.SSLSocket) and self._socket.pending() > 0

    def close(self) -> None:
        self._on_stale = None
        self._unwatch()
        self._socket.close()
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_exception(ConnectionAbortedError("the connection was closed"))

    def _watch(self) -> None:
        if not self._watched:
            self._loop.add_reader(self._descriptor, self._on_readable)
            self._watched = True

    def _unwatch(self) -> None:
        if self._watched:
            self._watched = False
            self._loop.remove_reader(self._descriptor)

    def _on_readable(self) -> None:
        waiter, step = self._waiter, self._step
        if waiter is not None and step is not None:
            # The last step may close the stream, or pass it on before its own task has woken.
            self._waiter = self._step = None
            try:
                if waiter.done():
                    return
                if step():
                    waiter.set_result(None)
                else:
                    self._waiter, self._step = waiter, step
            except Exception as error:
                waiter.set_exception(error)
        elif self._on_stale is None:
            self._unwatch()  # Put off until now: it is a syscall, and most waits are back to back.
        elif self._is_stale():
            self._on_stale()

    def _is_stale(self) -> bool:
        try:  # TLS session tickets make the socket readable too.
            return bool(self.receive()) or self.ended
        except OSError:
            return True

    async def _wait_until_ready(self, block: OSError) -> None:
        if isinstance(block, ssl.SSLWantReadError):
            await self.until(lambda: True)
            return
        writable = asyncio.Event()
        self._loop.add_writer(self._descriptor, writable.set)
        try:
            await writable.wait()
        finally:
            self._loop.remove_writer(self._descriptor)


class PartialReadError(OSError):
    """A read failed when it had already stored `count` good bytes."""

    def __init__(self, count: int, error: OSError) -> None:
        super().__init__(describe(error))
        self.count = count


def describe(error: OSError) -> str:
    """A few words on a network error, without the addresses that the loop adds."""
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or "the connection was closed"
        return f"TLS failed ({reason.lower().replace('_', ' ')})"
    if isinstance(error, socket.gaierror):
        return f"the host's name was not found ({error.strerror})"
    if error.errno == errno.EMFILE:
        return "too many open files; close some, or raise the limit with `ulimit -n`"
    text = os.strerror(error.errno) if error.errno else str(error) or type(error).__name__
    return text[:1].lower() + text[1:]
