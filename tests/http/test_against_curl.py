"""The same unusual replies go to curl and to our client. Whatever curl gets, we must get too."""

import shutil
import subprocess

import pytest

from aioresilient._model.failures import TransientError
from aioresilient.errors import TransferError
from tests.support.http_client import get
from tests.support.raw import RawServer

pytestmark = [
    pytest.mark.one_loop,
    pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed"),
]

OK = b"HTTP/1.1 200 OK\r\n"
BODY = b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"2\r\nhi\r\n0\r\n\r\n"

READABLE = {
    "no reason": b"HTTP/1.1 200\r\n" + BODY,
    "reason in Latin-1": b"HTTP/1.1 200 Tr\xe8s bien\r\n" + BODY,
    "padded status line": b"HTTP/1.1  200  OK \r\n" + BODY,
    "HTTP/1.0 without a length": b"HTTP/1.0 200 OK\r\n\r\nhi",
    "HTTP/2 in a status line": b"HTTP/2 200\r\n" + BODY,
    "status 203": b"HTTP/1.1 203 Non-Authoritative\r\n" + BODY,
    "status 201": b"HTTP/1.1 201 Created\r\n" + BODY,
    "interim replies": b"HTTP/1.1 102 Processing\r\n\r\n" * 3 + OK + BODY,
    "bare line feeds": b"HTTP/1.1 200 OK\nContent-Length: 2\n\nhi",
    "folded header": OK + b"X: a\r\n b\r\n\tc\r\n" + BODY,
    "folded header with bare line feeds": OK + b"X: a\n b\n" + BODY,
    "folded length": OK + b"Content-Length:\r\n 2\r\n\r\nhi",
    "empty header": OK + b"X:\r\n" + BODY,
    "space before a colon": OK + b"X : a\r\n" + BODY,
    "space in a name": OK + b"Last Modified: today\r\n" + BODY,
    "empty name": OK + b": a\r\n" + BODY,
    "name in UTF-8": OK + "É: a\r\n".encode() + BODY,
    "line without a colon": OK + b"junk\r\n" + BODY,
    "control characters in a value": OK + b"X: a\x01\x7f\x0bb\r\n" + BODY,
    "carriage return in a value": OK + b"X: a\rb\r\n" + BODY,
    "long header": OK + b"X: " + b"x" * 90_000 + b"\r\n" + BODY,
    "many headers": OK + (b"X: " + b"x" * 95 + b"\r\n") * 2900 + BODY,
    "repeated length": OK + b"Content-Length: 2\r\n" + BODY,
    "list of equal lengths": OK + b"Content-Length: 2, 2\r\n\r\nhi",
    "equal lengths spelled differently": OK + b"Content-Length: 02\r\n" + BODY,
    "padded length": OK + b"content-length:\t 002 \t\r\n\r\nhi",
    "signed length": OK + b"Content-Length: +2\r\n\r\nhi",
    "bytes after the body": OK + BODY + b"\r\n",
    "an offer to upgrade": OK + b"Upgrade: h2,h2c\r\nConnection: Upgrade\r\n" + BODY,
    "identity transfer": OK + b"Transfer-Encoding: identity\r\n" + BODY,
    "length before chunked": OK + b"Content-Length: 9\r\n" + CHUNKED[len(OK) :] + CHUNKS,
    "length after chunked": CHUNKED[:-2] + b"Content-Length: 9\r\n\r\n" + CHUNKS,
    "chunked twice": CHUNKED[:-2] + CHUNKED[len(OK) :] + CHUNKS,
    "chunked in capitals": OK + b"TRANSFER-ENCODING: Chunked \r\n\r\n" + CHUNKS,
    "identity and chunked": OK + b"Transfer-Encoding: identity, chunked\r\n\r\n" + CHUNKS,
    "chunked in HTTP/1.0": CHUNKED.replace(b"1.1", b"1.0") + CHUNKS,
    "spaces after a chunk size": CHUNKED + b"2  \r\nhi\r\n0 \r\n\r\n",
    "tab after a chunk size": CHUNKED + b"2\t\r\nhi\r\n0\r\n\r\n",
    "zeros before a chunk size": CHUNKED + b"00000002\r\nhi\r\n0000\r\n\r\n",
    "chunk extensions": CHUNKED + b'2 ; a="b c";d\r\nhi\r\n0;e=[f]\r\n\r\n',
    "chunks with bare line feeds": CHUNKED + b"2\nhi\n0\n\n",
    "odd trailers": CHUNKED + b"2\r\nhi\r\n0\r\nContent-Length: 2\r\nX Y: 1\r\n\r\n",
    "unknown content encoding": OK + b"Content-Encoding: UTF-8\r\n" + BODY,
}
BROKEN = {
    "nothing": b"",
    "not HTTP": b"SSH-2.0-OpenSSH\r\n\r\n",
    "short body": OK + b"Content-Length: 3\r\n\r\nhi",
    "negative length": OK + b"Content-Length: -2\r\n\r\nhi",
    "no last chunk": CHUNKED + b"2\r\nhi\r\n",
    "short chunk": CHUNKED + b"3\r\nhi",
    "long chunk": CHUNKED + b"1\r\nhi\r\n0\r\n\r\n",
    "chunk size that is no number": CHUNKED + b"zz\r\nhi\r\n0\r\n\r\n",
    "not found": b"HTTP/1.1 404 Not Found\r\n" + BODY,
    "endless redirects": b"HTTP/1.1 302 Found\r\nLocation: /\r\nConnection: close\r\n" + BODY,
}


def from_curl(url):
    command = ["curl", "--disable", "--location", "--fail", "--silent", "--max-time", "60", url]
    done = subprocess.run(command, capture_output=True)
    return None if done.returncode else done.stdout


async def from_us(client, url):
    try:
        return (await get(client, url)).body
    except (TransferError, TransientError):
        return None


@pytest.mark.parametrize("case", READABLE)
async def test_we_read_what_curl_reads(session, case):
    with RawServer(READABLE[case], close=True) as server:
        if (expected := from_curl(server.url)) is None:
            pytest.skip("this version of curl refuses the reply")
        assert await from_us(session, server.url) == expected == b"hi"


@pytest.mark.parametrize("case", BROKEN)
async def test_we_refuse_what_curl_refuses(session, case):
    with RawServer(BROKEN[case], close=True) as server:
        assert (await from_us(session, server.url), from_curl(server.url)) == (None, None)


@pytest.mark.parametrize(
    "location",
    [
        *("b", "../b", "./b?x=1#part", "?x=1", "/b c", "/b%20c", "/é", "//{host}/b"),
        *("HTTP://{host}", "/x/../b", "http://{host}//x/./../.b/."),
    ],
)
async def test_a_redirect_leads_where_it_leads_curl(session, server, location):
    location = location.format(host=f"{server.host}:{server.port}").encode().decode("latin-1")
    server.refuse(200)
    server.refuse(302, {"Location": location}, when=lambda request: request.target == "/a/start")
    assert from_curl(f"{server.url}/a/start") == await from_us(session, f"{server.url}/a/start")
    _, curls, _, ours = ((request.path, request.query) for request in server.requests)
    assert ours == curls
