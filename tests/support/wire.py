"""HTTP/1.1 on a blocking socket: read a request, and write a reply with all of its bends."""

import http.client
import itertools
import selectors
import time

from tests.support.messages import Headers, Request

PIECE = 64 * 1024


def read_request(reader, connection):
    """The next request, or None once the peer has closed."""
    words = reader.readline().decode("latin-1").split()
    if len(words) != 3:
        return None
    headers = Headers()
    while line := reader.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name] = value.strip()
    body = reader.read(int(headers.get("Content-Length", 0)))
    return Request(words[0], words[1], headers, body, connection, time.monotonic())


def write_reply(sock, request, reply):
    """Send the reply, and say whether the connection can take another request."""
    if reply.delay and not _pause(sock, seconds=reply.delay):
        return False
    if reply.drop:
        return False
    request.status = reply.status
    sock.sendall(_head(reply))
    if request.method != "HEAD" and reply.status not in (204, 304):
        if not _write_body(sock, request, reply):
            return False
        if reply.framing == "chunked":
            sock.sendall(b"0\r\n\r\n")
    wants_close = request.headers.get("Connection", "").lower() == "close"
    return not (reply.close or reply.framing == "close" or wants_close)


def _head(reply):
    headers = Headers(reply.headers)
    if reply.endless and reply.framing == "length":
        reply.framing = "chunked"
    if reply.framing == "length":
        headers.setdefault("Content-Length", len(reply.body))
    else:
        name, value = {
            "chunked": ("Transfer-Encoding", "chunked"),
            "close": ("Connection", "close"),
        }[reply.framing]
        headers[name] = value
    lines = [f"HTTP/1.1 {reply.status} {http.client.responses.get(reply.status, 'Unknown')}"]
    lines += [f"{name.title()}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _write_body(sock, request, reply):
    """Send the body, and say whether all of it went."""
    step = PIECE if reply.rate is None else max(1, min(PIECE, int(reply.rate / 50)))
    bodies = itertools.chain([reply.body], itertools.repeat(bytes(PIECE)) if reply.endless else [])
    stall_at, due = reply.stall_after, time.monotonic()
    for rest in map(memoryview, bodies):
        while rest:
            if request.sent == stall_at:
                if not _pause(sock, until=reply.until):
                    return False
                stall_at, due = None, time.monotonic()
            if request.sent == reply.cut_after:
                return False
            limits = [at - request.sent for at in (stall_at, reply.cut_after) if at is not None]
            piece = rest[: min([step, *limits])]
            if reply.rate is not None:
                due += len(piece) / reply.rate
                if not _pause(sock, seconds=due - time.monotonic()):
                    return False
            _write_piece(sock, request, piece, chunked=reply.framing == "chunked")
            rest = rest[len(piece) :]
    return True


def _write_piece(sock, request, piece, *, chunked):
    # Counted first, so that a client that has the bytes never finds the count behind.
    request.sent += len(piece)
    try:
        sock.sendall(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
    except OSError:
        request.sent -= len(piece)
        raise


def _pause(sock, *, seconds=float("inf"), until=None):
    """Wait for the time or the event. False if the peer closed, or the server stopped, first."""
    end = time.monotonic() + seconds
    with selectors.PollSelector() as selector:
        selector.register(sock, selectors.EVENT_READ)
        while (left := end - time.monotonic()) > 0 and not (until and until.is_set()):
            # No client of ours pipelines, so a readable socket is a closed one.
            if selector.select(min(left, 0.02)):
                return False
    return True
