"""A loopback listener with a thread for each connection: the base of the servers and the proxy."""

import contextlib
import socket
import threading

SEND_BUFFER = 64 * 1024


class Listener:
    """Listens from the moment it is made. A subclass defines `converse(sock, number)`."""

    def __init__(self, *, host="127.0.0.1", tls=None):
        self.host, self.port = host, 0
        self.connections = 0
        self._tls = tls
        self._lock = threading.RLock()
        self._open = {}
        self._acceptor = None
        self._reserve_port()
        self.start()

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://{self.host}:{self.port}"

    @property
    def open_connections(self):
        return len(self._open)

    def start(self):
        self._socket.listen(1024)
        self._stopping = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="test-server", daemon=True)
        self._acceptor.start()

    def stop(self):
        """Drop every connection and refuse new ones. The port stays ours, for `start`."""
        if self._acceptor is None:
            return
        self._stopping.set()
        with contextlib.suppress(OSError):  # Wakes the acceptor, unless it has just gone.
            socket.create_connection((self.host, self.port), timeout=1).close()
        self._acceptor.join()
        self._acceptor = None
        with contextlib.suppress(OSError):  # A forked child may hold a copy of the descriptor.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._reserve_port()
        self.drop_connections()

    def drop_connections(self):
        """Close every open connection, busy or idle, and wait for its thread."""
        with self._lock:
            threads = list(self._open.values())
            for sock in self._open:
                _hang_up(sock)
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(10)

    def close(self):
        self.stop()
        self._socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _reserve_port(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
        self._socket.bind((self.host, self.port))
        self.port = self._socket.getsockname()[1]

    def _accept(self):
        while True:
            sock, _ = self._socket.accept()
            if self._stopping.is_set():
                sock.close()
                return
            with contextlib.suppress(OSError):  # The peer may have gone already.
                self._admit(sock)

    def _admit(self, sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        with self._lock:
            self.connections += 1
            self._open[sock] = threading.Thread(
                target=self._run, args=(sock, self.connections), name="test-server", daemon=True
            )
            self._open[sock].start()

    def _run(self, sock, number):
        try:
            with contextlib.suppress(OSError):
                if self._tls:
                    sock.do_handshake()
                self.converse(sock, number)
        finally:
            with self._lock:
                _hang_up(sock)
                sock.close()
                del self._open[sock]


def _hang_up(sock):
    # Not SSLSocket.shutdown, which would take the TLS state from under the connection's thread.
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
