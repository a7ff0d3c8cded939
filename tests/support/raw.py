"""A loopback server that answers every request with the same raw bytes, valid HTTP or not.

with RawServer(b"HTTP/1.1 200 OK\\r\\n", b"\\r\\nbody") as server:  # the pieces come apart
"""

import time

from tests.support.listener import Listener
from tests.support.wire import read_request


class RawServer(Listener):
    def __init__(self, *pieces, close=False):
        self._pieces, self._close = pieces, close
        super().__init__()

    def converse(self, sock, number):
        with sock.makefile("rb") as reader:
            while read_request(reader, number):
                for piece in self._pieces:
                    sock.sendall(piece)
                    time.sleep(0.002)
                if self._close:
                    return
