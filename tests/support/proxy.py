"""A loopback forward proxy: absolute-form requests and CONNECT, to loopback addresses only.

Fixture: `proxy`. Put `proxy.url` in HTTP_PROXY or HTTPS_PROXY. `proxy.requests` holds what it was
asked (method, target, headers, status); the target of a CONNECT is `host:port`.
Set `proxy.credentials = "user:password"` to answer 407 to whoever does not bring them.
"""

import base64
import contextlib
import socket
import threading
from urllib.parse import urlsplit

from tests.support.listener import Listener
from tests.support.messages import Reply
from tests.support.wire import PIECE, read_request, write_reply

LOOPBACK = ("127.0.0.1", "127.0.0.2", "localhost")


class Proxy(Listener):
    def __init__(self):
        self.requests = []
        self.credentials = None
        super().__init__()

    def converse(self, sock, number):
        with sock.makefile("rb") as reader:
            request = read_request(reader, number)
        if request is None:
            return
        self.requests.append(request)
        tunnel = request.method == "CONNECT"
        url = urlsplit(f"//{request.target}" if tunnel else request.target)
        if refusal := self._refusal(request, url):
            write_reply(sock, request, refusal)
            return
        try:
            upstream = socket.create_connection((url.hostname, url.port))
        except OSError:
            write_reply(sock, request, Reply(502, framing="close"))
            return
        with upstream:
            if tunnel:
                request.status = 200
                sock.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                upstream.sendall(_origin_form(request, url))
            _relay(sock, upstream, announce_close=not tunnel)

    def _refusal(self, request, url):
        if url.hostname not in LOOPBACK or url.port is None:
            return Reply(403, framing="close")
        if self.credentials is not None:
            expected = "Basic " + base64.b64encode(self.credentials.encode()).decode()
            if request.headers.get("Proxy-Authorization") != expected:
                return Reply(407, {"Proxy-Authenticate": "Basic"}, framing="close")
        return None


def _origin_form(request, url):
    """The request as the origin should see it. One to a connection, so that each is recorded."""
    target = request.target.removeprefix(f"{url.scheme}://{url.netloc}") or "/"
    headers = {**request.headers, "connection": "close"}
    lines = [f"{request.method} {target} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in headers.items() if "proxy-" not in name]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + request.body


def _relay(client, upstream, *, announce_close):
    outbound = threading.Thread(
        target=_copy, args=(client, upstream), name="test-server", daemon=True
    )
    outbound.start()
    if announce_close:
        with contextlib.suppress(OSError):
            client.sendall(upstream.recv(PIECE).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
    _copy(upstream, client)
    outbound.join()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while piece := source.recv(PIECE):
            sink.sendall(piece)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
