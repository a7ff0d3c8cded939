"""The process behind `Origin`: a thread for each connection, which sleeps and calls sendfile.

Its standard input brings a pickled dataset and shape, and then a byte for each time that the
counters are wanted. It ends with that input, so it cannot outlive the benchmark.
"""

import contextlib
import http.client
import os
import pickle
import socket
import sys
import threading
import time

from harness.measure import Traffic
from harness.routes import Routes
from harness.shape import TICK, Pacer

UNPACED_PIECE = 1 << 20
SHARED_LINK_PIECE = 1 << 16  # Small, so that many connections take turns often.


class ShapedServer:
    routes = Routes

    def __init__(self, dataset, shape):
        hub, cdn = (socket.create_server((f"127.0.0.{n}", 0), backlog=4096) for n in (1, 2))
        self.url, cdn_url = ("http://{}:{}".format(*sock.getsockname()) for sock in (hub, cdn))
        self._routes = self.routes(dataset, hub_url=self.url, cdn_url=cdn_url)
        self.cdn_url = cdn_url
        self._shape = shape
        self._link = Pacer(shape.link_rate) if shape.link_rate else None
        self._lock = threading.Lock()
        self._traffic, self._cpu, self._cdn_connections = Traffic(), 0.0, 0
        for listener in (hub, cdn):
            _in_thread(self._accept, listener, listener is cdn)

    def take_traffic(self):
        with self._lock:
            traffic, self._traffic, self._cdn_connections = self._traffic, Traffic(), 0
        started, self._cpu = self._cpu, time.process_time()
        traffic.cpu = self._cpu - started
        return traffic

    def _accept(self, listener, is_cdn):
        shape = self._shape
        while True:
            sock, _ = listener.accept()
            ready = time.monotonic() + shape.connect_delay
            with self._lock:
                self._traffic.connections += 1
                self._cdn_connections += is_cdn
                slow = is_cdn and shape.slow_every and self._cdn_connections % shape.slow_every == 0
            rate = shape.slow_rate if slow else shape.connection_rate
            _in_thread(self._converse, sock, ready, Pacer(rate) if rate else None)

    def _converse(self, sock, ready, pacer):
        with contextlib.suppress(ConnectionError), sock, sock.makefile("rb") as reader:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while request := _read_request(reader):
                method, target, range_header = request
                due = max(ready, time.monotonic()) + self._shape.request_delay
                with self._lock:
                    self._traffic.requests += 1
                reply = self._routes.answer(target, range_header)
                if (delay := due - time.monotonic()) > 0:
                    time.sleep(delay)
                sock.sendall(head_of(reply) + (reply.body if method == "GET" else b""))
                if reply.file and method == "GET":
                    self._send_file(sock, reply, pacer)

    def _send_file(self, sock, reply, pacer):
        step = int(pacer.rate * TICK) if pacer else UNPACED_PIECE
        if self._link:
            step = min(step, SHARED_LINK_PIECE)
        offset, stop = reply.span.start, reply.span.stop
        with open(reply.file, "rb", buffering=0) as file:
            while size := min(step, stop - offset):
                if pacer:
                    pacer.wait(size, idle=offset == reply.span.start)
                if self._link:
                    self._link.wait(size)
                with self._lock:
                    self._traffic.first_byte = self._traffic.first_byte or time.monotonic()
                    self._traffic.sent += size
                end = offset + size
                while offset < end:
                    offset += os.sendfile(sock.fileno(), file.fileno(), offset, end - offset)


def _read_request(reader):
    words = reader.readline().decode().split()
    if len(words) != 3:
        return None
    range_header = ""
    while line := reader.readline().strip():
        if line[:6].lower() == b"range:":
            range_header = line[6:].strip().decode()
    return words[0], words[1], range_header


def head_of(reply):
    headers = {**reply.headers, "Content-Length": len(reply.span or reply.body)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {reply.status} {http.client.responses[reply.status]}\r\n{lines}\r\n".encode()


def _in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _tell(value):
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.flush()


def serve(kind):
    server = kind(*pickle.load(sys.stdin.buffer))
    _tell(server.url)
    while sys.stdin.buffer.read(1):
        _tell(server.take_traffic())


if __name__ == "__main__":
    serve(ShapedServer)
