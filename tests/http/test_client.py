"""Whole replies: framing, limits, redirects, credentials and statuses."""

import asyncio
import gzip
import subprocess
import sys

import pytest

from aioresilient._http.address import parse_address, redirected
from aioresilient._http.client import HttpClient
from aioresilient._model.failures import TransientError
from aioresilient._model.limits import MAX_REDIRECTS
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError, UnavailableError
from tests.support.data import MiB, blob
from tests.support.environment import dead_url
from tests.support.http_client import get
from tests.support.raw import RawServer

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("size", [0, 1, MiB + 1])
@pytest.mark.parametrize("kind", ["server", "tls_server"])
async def test_every_framing_gives_the_body(session, request, kind, framing, size):
    server, content = request.getfixturevalue(kind), blob(size)
    url = server.put("/a", content)
    server.bend(framing=framing)
    assert [(await get(session, url)).body for _ in range(2)] == [content, content]
    assert server.connections == (2 if framing == "close" else 1)
    assert server.requests[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize(
    ("pieces", "connections"),
    [
        ([bytes([byte]) for byte in OK + b"Content-Length: 2\r\n\r\nhi"], 1),
        (
            [
                b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
                + OK
                + b"Content-Length: 2\r\n\r\nhi"
            ],
            1,
        ),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", OK + b"Content-Length: 2\r\n\r\nhi"], 1),
        ([b"HTTP/1.1 200\nContent-Length: 2\n\nhi"], 1),
        ([CHUNKED + b"1;x=y\r\nh\r", b"\n1\r\ni\r\n0\r\n", b"Trailer: 1\r\n\r\n"], 1),
        ([OK + b"Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"], 1),
        ([b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi"], 2),
        ([OK + b"Content-Length: 2\r\n\r\nhi and more"], 2),
        ([CHUNKED + b"2\r\nhi\r\n0\r\n\r\n" + CHUNKED + b"1\r\n!\r\n0\r\n\r\n"], 2),
    ],
)
async def test_odd_but_readable_replies(session, pieces, connections):
    with RawServer(*pieces) as server:
        assert [(await get(session, server.url)).body for _ in range(2)] == [b"hi", b"hi"]
        assert server.connections == connections


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b"\r\n\r\n",
        OK,
        OK + b"Content-Length: -1\r\n\r\n",
        OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
        OK + b"Content-Length: 3\r\n\r\nhi",
        OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
        CHUNKED + b"2\r\nhi\r\n",
        CHUNKED + b"zz\r\n",
        CHUNKED + b"0\r\n" + b"Trailer: 1\r\n" * 50_000 + b"\r\n",
    ],
    ids=lambda reply: repr(reply[-30:]),
)
async def test_a_broken_reply_is_transient_without_secrets(session, reply):
    with RawServer(reply, close=True) as server, pytest.raises(TransientError) as caught:
        await get(session, f"{server.url}/a?Signature=secret")
    assert str(caught.value).startswith(f"{server.url}/a: ")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "head",
    [OK + b"X: " + b"x" * (400 << 10) + b"\r\n", b"HTTP/1.1 100 Continue\r\n\r\n" * 20_000 + OK],
    ids=["header", "interim replies"],
)
async def test_a_head_past_the_limit_is_refused_without_a_retry(session, head):
    with RawServer(head + b"\r\n") as server, pytest.raises(UnavailableError, match="300 KiB"):
        await get(session, server.url)


async def test_a_host_is_reachable_once_any_head_came(session, server):
    with pytest.raises(TransientError, match="connection refused"):
        await get(session, dead_url())
    with pytest.raises(NotFoundError):
        await get(session, f"{server.url}/none")
    assert (session.is_reachable(dead_url()), session.is_reachable(server.url)) == (False, True)


@pytest.mark.parametrize("bend", [{"delay": 60}, {"stall_after": 10}])
async def test_silence_is_transient(session, server, bend):
    server.bend(**bend)
    with pytest.raises(TransientError, match=r"nothing came for 0\.2 s"):
        await get(session, server.put("/a", blob(100)), silence=0.2)


async def test_a_slow_page_is_not_silence(session, server):
    server.bend(rate=500)
    page = await get(session, server.put("/a", blob(750)), silence=1)
    assert page.body == blob(750)


@pytest.mark.parametrize(
    "bend",
    [
        {"headers": {"Content-Length": 1 << 40}, "stall_after": 0},
        {"endless": True},
        {"headers": {"Content-Encoding": "gzip"}, "body": gzip.compress(bytes(8 * MiB))},
    ],
    ids=["announced", "endless", "compressed"],
)
async def test_a_page_past_the_limit_is_refused(session, server, bend):
    server.bend(**bend)
    with pytest.raises(ManifestError, match="larger than the limit of 1 MiB"):
        await get(session, server.put("/a", b"x"), limit=MiB)


async def test_credentials_stay_with_their_origin(session, server, make_server):
    other = make_server()
    server.refuse(307, {"Location": "b"}, b"Moved", when="/a")
    server.refuse(302, {"Location": f"{other.url}/c"}, when="/b")
    other.refuse(301, {"Location": server.put("/d", b"here")})
    credentials = {server.url: {"authorization": "Bearer secret", "user-agent": "mine"}}
    page = await get(session, f"{server.url}/a", credentials)
    assert (page.body, page.url) == (b"here", f"{server.url}/d")
    assert [r.headers["Authorization"] for r in server.requests] == ["Bearer secret"] * 3
    assert server.requests[0].headers["User-Agent"] == "mine"
    assert "Authorization" not in other.requests[0].headers
    assert server.connections == 1


async def test_a_password_in_the_url_becomes_basic_auth_for_its_origin(
    session, server, make_server
):
    other = make_server()
    server.refuse(302, {"Location": "/b"}, when="/a")
    server.refuse(302, {"Location": other.put("/c", b"")}, when="/b")
    await get(session, server.url.replace("//", "//me:p%40ss@") + "/a")
    assert [r.headers["Authorization"] for r in server.requests] == ["Basic bWU6cEBzcw=="] * 2
    assert "Authorization" not in other.requests[0].headers


async def test_a_location_is_used_byte_for_byte(session, server):
    target = "/x/../%7eb//c%2f?q='a'%3b+b&&e=[1]|{}"
    server.refuse(302, {"Location": target}, when="/start")
    server.refuse(200, when="/x/")
    await get(session, f"{server.url}/start")
    assert server.requests[1].target == target


async def test_what_a_url_cannot_carry_is_escaped_once(session, server):
    server.put("/é b%", b"ok")
    assert (await get(session, f"{server.url}/é b%25?x=\r\nY: 1#part")).body == b"ok"
    assert server.requests[0].target == "/%C3%A9%20b%25?x=%0D%0AY:%201"


@pytest.mark.parametrize(
    ("url", "host", "port", "authority", "target"),
    [
        ("HTTPS://Example.COM:443", "example.com", 443, "example.com", "/"),
        ("http://[::1]:81?a", "::1", 81, "[::1]:81", "/?a"),
        ("http://bücher.example/a", "xn--bcher-kva.example", 80, "xn--bcher-kva.example", "/a"),
        ("http://a_b.ü.example", "a_b.xn--tda.example", 80, "a_b.xn--tda.example", "/"),
        ("http://भारत.example", "xn--h2brj9c.example", 80, "xn--h2brj9c.example", "/"),
        ("http://Faß.example:81", "xn--fa-hia.example", 81, "xn--fa-hia.example:81", "/"),
    ],
)
def test_addresses(url, host, port, authority, target):
    address = parse_address(url)
    assert (*address.origin[2:], address.target) == (host, port, authority, target)


@pytest.mark.parametrize(
    "location",
    [
        "file:///etc/hosts",
        "s3://a/b",
        "mailto:a",
        "http://",
        "//[",
        "http://a%0d%0ab/",
        "http://a..b",
    ],
)
def test_a_redirect_must_lead_to_http(location):
    with pytest.raises(UnavailableError, match="not an http"):
        redirected(parse_address("http://host/a"), location)


async def test_redirects_are_limited(session, server):
    server.refuse(302, {"Location": "/again"})
    with pytest.raises(UnavailableError, match="redirects more than"):
        await get(session, server.url)
    assert len(server.requests) == MAX_REDIRECTS + 1


async def test_a_redirect_does_not_wait_for_its_body(session, server):
    server.refuse(302, {"Location": server.put("/b", b"ok")}, b"Moved", when="/a")
    server.bend(stall_after=1, when="/a")
    assert (await get(session, f"{server.url}/a")).body == b"ok"


@pytest.mark.parametrize(
    "header", [{"X-A": "secret\r\nX-B: 1"}, {"X-A: secret": ""}, {"": "secret"}]
)
async def test_a_header_cannot_smuggle_another(session, server, header):
    with pytest.raises(ManifestError) as caught:
        await get(session, server.url, {server.url: header})
    assert "secret" not in str(caught.value)
    assert not server.requests


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *((status, AccessDeniedError) for status in (401, 402, 403, 407, 451)),
        *((status, NotFoundError) for status in (404, 410)),
        *((status, UnavailableError) for status in (204, 302, 400, 501)),
        *((status, TransientError) for status in (408, 500, 502)),
    ],
)
async def test_statuses(session, server, status, kind):
    server.refuse(status, body=b"" if status == 204 else b"Signature=secret")
    with pytest.raises(kind) as caught:
        await get(session, f"{server.url}/a?Signature=secret")
    assert "secret" not in str(caught.value)
    assert not getattr(caught.value, "pushback", False)


@pytest.mark.parametrize(
    ("status", "headers"), [(429, {"RateLimit": '"api";r=0;t=7'}), (503, {"Retry-After": 7})]
)
async def test_pushback_carries_its_wait(session, server, status, headers):
    server.refuse(status, headers)
    with pytest.raises(TransientError) as caught:
        await get(session, server.url)
    assert (caught.value.retry_after, caught.value.pushback) == (7, True)


async def test_a_session_can_deem_more_statuses_transient(server):
    session = HttpClient(max_idle=0, transient_statuses=frozenset({404}))
    with pytest.raises(TransientError, match="HTTP 404"):
        await get(session, server.url)
    await session.aclose()


async def test_a_connection_handed_on_at_once_serves_its_next_user(session, server):
    url = server.put("/a", blob(100_000))

    async def worker(pause):
        for _ in range(20):
            assert (await get(session, url)).body == blob(100_000)
            await asyncio.sleep(pause)

    await asyncio.gather(*(worker(number / 5000) for number in range(8)))
    assert server.connections <= 8


def test_a_plain_download_imports_no_heavy_module(server):
    script = f"""
import asyncio, sys
from aioresilient._sources import hub, hub_env
from aioresilient._sources.http import reader
from aioresilient._http import client
hub_env.find_token(None)
asyncio.run(client.HttpClient(max_idle=0).get({server.put("/a", b"")!r}, {{}}, limit=1, silence=30))
heavy = {{"httpx2", "huggingface_hub", "anyio", "aiohappyeyeballs", "urllib.request", "idna"}}
print(*heavy.intersection(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
