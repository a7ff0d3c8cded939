"""A loopback file server that records every request, and whose replies a test can bend.

Fixtures: `server`, and `make_server(tls=False)` for more. Without pytest: `with Server() as s`.

    url = server.put("/dir/a.bin", content, headers={...})  # again to replace; escapes the URL
    server.remove("/dir/a.bin")
    server.url, server.host, server.port
    server.stop(); server.start()       # refuses connections in between; the same port
    server.drop_connections()           # kept-alive ones too

Files have ETag, Last-Modified and ranges, and obey If-Range, If-Match and If-None-Match.
With `tls=True`, trust the `ca_file` fixture (`tests.support.tls.write_ca`) through SSL_CERT_FILE.

Records (`server.reset()` clears them):

    server.requests     # in order of arrival. Each has method, path (unescaped), target (raw),
                        # query, headers, range (start, stop) or None, connection (a number),
                        # time, status, sent (body bytes so far), finished
    server.matching(when), server.bytes_sent    # a lost connection overcounts by its buffers
    server.active, server.peak                  # requests being answered now, and at most
    server.connections, server.open_connections # accepted in all, and open now

Bends change a reply once it is made and before it is sent. All that match apply, in order:

    bend = server.bend(fn, when=..., times=2)   # fn(request, reply) mutates the reply
    server.bend(cut_after=1000, times=1)        # keywords set the reply's fields
    server.refuse(429, {"Retry-After": 1}, body=b"", when=..., times=3)  # a whole other reply
    bend.hits; bend.remove(); server.unbend()

`when` is a predicate on the request, or a piece of its path; without `times` a bend stays.
`tests.support.messages` has the bends `ignore_range` and `corrupt`. The fields of a reply:

    status, headers, body   Content-Length follows the body, unless you set it
    whole                   the whole file that the body is a range of
    replace(status, headers, body)
    delay=s                 wait before answering
    drop=True               close without answering
    cut_after=n             close after n bytes of the body
    stall_after=n           go silent after n bytes, until the peer closes...
    until=event             ...or this threading.Event is set, and then go on
    rate=n                  bytes a second
    framing="close"         no length: the body ends with the connection. Or "chunked"
    endless=True            zeros for ever after the body
    close=True              close after the reply, unannounced
"""

import hashlib
import itertools
from dataclasses import dataclass
from email.utils import formatdate
from urllib.parse import quote

from tests.support.listener import Listener
from tests.support.messages import Reply, file_reply
from tests.support.tls import server_context
from tests.support.wire import read_request, write_reply


def _predicate(when):
    return when if callable(when) else lambda request: (when or "") in request.path


@dataclass(eq=False)
class Bend:
    change: object
    when: object
    times: int | None
    hits: int = 0

    def remove(self):
        self.times = 0

    def claim(self, request):
        applies = (self.times is None or self.hits < self.times) and bool(self.when(request))
        self.hits += applies
        return applies


class Server(Listener):
    def __init__(self, *, tls=False, host="127.0.0.1"):
        self.requests = []
        self.active = self.peak = 0
        self._files = {}
        self._bends = []
        self._clock = itertools.count(1_700_000_000, 60)
        super().__init__(host=host, tls=server_context() if tls else None)

    def put(self, path, content, headers=None):
        path = "/" + path.removeprefix("/")
        validators = {
            "ETag": f'"{hashlib.sha1(content).hexdigest()[:20]}"',
            "Last-Modified": formatdate(next(self._clock), usegmt=True),
        }
        self._files[path] = content, {**validators, **(headers or {})}
        return self.url + quote(path)

    def remove(self, path):
        del self._files["/" + path.removeprefix("/")]

    def bend(self, fn=None, *, when=None, times=None, **fields):
        Reply(**fields)  # A misspelt field fails here, not in a server thread.

        def change(request, reply):
            for name, value in fields.items():
                if name == "headers":
                    reply.headers.update(value)
                else:
                    setattr(reply, name, value)
            if fn is not None:
                fn(request, reply)

        bend = Bend(change, _predicate(when), times)
        self._bends.append(bend)
        return bend

    def refuse(self, status, headers=None, body=b"", *, when=None, times=None):
        return self.bend(
            lambda request, reply: reply.replace(status, headers, body), when=when, times=times
        )

    def unbend(self):
        self._bends = []

    def matching(self, when):
        return list(filter(_predicate(when), self.requests))

    @property
    def bytes_sent(self):
        return sum(request.sent for request in self.requests)

    def reset(self):
        with self._lock:
            self.requests, self.peak = [], self.active

    def route(self, request):
        if request.method not in ("GET", "HEAD"):
            return Reply(405)
        if (file := self._files.get(request.path)) is None:
            return Reply(404, body=b"Not found")
        return file_reply(request, *file)

    def converse(self, sock, number):
        with sock.makefile("rb") as reader:
            while (request := read_request(reader, number)) and self._answer(sock, request):
                pass

    def _answer(self, sock, request):
        with self._lock:
            self.requests.append(request)
            self.active += 1
            self.peak = max(self.peak, self.active)
        try:
            with self._lock:
                bends = [bend for bend in self._bends if bend.claim(request)]
            reply = self.route(request)
            for bend in bends:
                bend.change(request, reply)
            return write_reply(sock, request, reply)
        finally:
            with self._lock:
                self.active -= 1
                request.finished = True
