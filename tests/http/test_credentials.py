"""Cookies, logins from `.netrc`, and credentials across an upgrade to HTTPS."""

import hashlib
import os
from base64 import b64encode
from pathlib import Path
from urllib.request import parse_http_list, parse_keqv_list

import httpx2
import pytest

from aioresilient._http.client import HttpClient
from aioresilient.errors import AccessDeniedError
from tests.support.http_client import get, read, reader_of

pytestmark = pytest.mark.one_loop

BASIC = f"Basic {b64encode(b'me:secret').decode()}"


@pytest.fixture
def netrc():
    return Path(os.environ["NETRC"])


def require(server, name, value, challenge=None):
    headers = {"WWW-Authenticate": challenge} if challenge else {}
    server.refuse(401, headers, when=lambda request: request.headers.get(name) != value)


@pytest.fixture
async def follow():
    """Follows a chain of URLs on a mock transport, and returns each request's headers."""

    async def follow(urls, credentials=None, set_cookies=()):
        seen = []

        def answer(request):
            seen.append(request.headers)
            if len(seen) == len(urls):
                return httpx2.Response(200)
            cookies = [(b"Set-Cookie", cookie) for cookie in set_cookies if len(seen) == 1]
            return httpx2.Response(302, headers=[("Location", urls[len(seen)]), *cookies])

        client = HttpClient(max_idle=0, transport=lambda: httpx2.MockTransport(answer))
        await get(client, urls[0], credentials)
        await client.aclose()
        return seen

    return follow


@pytest.mark.parametrize("locate", [False, True])
async def test_a_cookie_lasts_for_one_files_requests(session, server, locate):
    url = server.put("/file", b"0123456789")
    require(server, "Cookie", "id=\xe9")
    server.refuse(302, {"Location": url, "Set-Cookie": "id=\xe9; HttpOnly"}, when="/start")
    reader = reader_of(session, f"{server.url}/start", locate=locate)
    assert [(await read(reader, span))[3] for span in [(0, 2), (2, 4)]] == [b"01", b"23"]
    with pytest.raises(AccessDeniedError):
        await read(reader_of(session, url))


@pytest.mark.parametrize("attribute", ['Path="/"', "Max-Age=3600.5", "Domain=", "domain=.Nexus"])
async def test_an_odd_attribute_does_not_lose_a_cookie(follow, attribute):
    urls = ["https://nexus/", "https://nexus/x", "https://other/"]
    seen = await follow(urls, None, [f"id=1; {attribute}".encode()])
    assert [headers.get("Cookie") for headers in seen[1:]] == ["id=1", None]


async def test_cookies_go_only_where_they_belong(follow):
    cookies = [
        b"host=1; Expires=Fri, 01 Jan 2100 00:00:00 GMT",
        b"domain=2; Domain=a.test",
        b"secure=3; Secure",
        b"path=4; Path=/other",
        b"foreign=5; Domain=b.test",
    ]
    urls = ["https://a.test/", "https://a.test/x", "http://a.test/", "https://cdn.a.test/"]
    mine = {"https://a.test": {"Cookie": "mine=0"}}
    seen = await follow([*urls, "https://b.test/"], mine, cookies)
    assert [set(headers.get("Cookie", "").split("; ")) for headers in seen[1:]] == [
        {"mine=0", "host=1", "domain=2", "secure=3"},
        {"host=1", "domain=2"},
        {"domain=2"},
        {""},
    ]


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ("http://a.test", "https://a.test", True),
        ("http://a.test:80", "https://A.test:443", True),
        ("https://a.test", "http://a.test", False),
        ("http://a.test", "https://a.test:8443", False),
        ("http://a.test", "https://b.a.test", False),
    ],
)
async def test_credentials_survive_an_upgrade_to_https_only(follow, first, second, kept):
    token = {first.removesuffix(":80"): {"Authorization": "Bearer token"}}
    assert ("Authorization" in (await follow([first, second], token))[1]) == kept
    assert ("Authorization" in (await follow([first.replace("//", "//me:x@"), second]))[1]) == kept


@pytest.mark.parametrize("challenge", ['Basic realm="a"', 'Negotiate, BASIC realm="a"', None])
@pytest.mark.parametrize(
    "text",
    [
        "machine 127.0.0.1 login me password secret",
        '# Mine\r\nmachine 127.0.0.1\r\n  login me\r\n  password "secret"\r\n\r\n',
        "machine other login a password b\ndefault login me password secret\n",
    ],
)
async def test_a_challenge_is_answered_from_netrc_once(session, server, netrc, challenge, text):
    netrc.write_bytes(text.encode())
    require(server, "Authorization", BASIC, challenge)
    for path in ("/a", "/b"):
        assert (await get(session, server.put(path, b"ok"))).body == b"ok"
    assert [request.status for request in server.requests] == [401, 200, 200]


async def test_a_login_goes_to_no_other_host_and_is_not_sent_unasked(session, make_server, netrc):
    netrc.write_text("machine 127.0.0.1 login me password secret\ndefault login a password b")
    server, other = make_server(), make_server(host="127.0.0.2")
    server.refuse(302, {"Location": other.url})
    other.refuse(401, {"WWW-Authenticate": "Basic"})
    with pytest.raises(AccessDeniedError):
        await get(session, server.url)
    assert not any("Authorization" in r.headers for r in server.requests + other.requests)


async def test_a_login_is_not_sent_after_a_downgrade_to_http(session, tls_server, server, netrc):
    netrc.write_text("machine 127.0.0.1 login me password secret")
    tls_server.refuse(302, {"Location": server.put("/a", b"ok")})
    require(server, "Authorization", BASIC, "Basic")
    with pytest.raises(AccessDeniedError):
        await get(session, tls_server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("challenge", "headers", "requests"),
    [
        ("Basic", {}, 2),
        ("Bearer", {}, 1),
        ("Digest x", {}, 1),
        ("Basic", {"authorization": "x"}, 1),
    ],
)
async def test_a_challenge_that_cannot_be_met_is_a_refusal(
    session, server, netrc, challenge, headers, requests
):
    netrc.write_text("machine 127.0.0.1 login me password wrong")
    server.refuse(401, {"WWW-Authenticate": challenge})
    with pytest.raises(AccessDeniedError, match="HTTP 401"):
        await get(session, server.url, {server.url: headers})
    assert len(server.requests) == requests


ENTRY = b"machine 127.0.0.1 login me password secret\n"
NETRC_FILES = {
    "CRLF": ENTRY.replace(b" l", b"\r\n  l").replace(b"t\n", b"t\r\n"),
    "byte order mark": b"\xef\xbb\xbf" + ENTRY,
    "capitals": b"MACHINE 127.0.0.1 Login me Password secret",
    "comment after a blank line": ENTRY + b"\n# the old password was other\n",
    "comment in Latin-1": b"# caf\xe9\n" + ENTRY,
    "keyword of git": b"machine other login a password b protocol https\n" + ENTRY,
    "macro": b"macdef init\nmachine 127.0.0.1 login no\n\n" + ENTRY,
    "quotes": b'machine 127.0.0.1 login "me" password "\\secret"',
    "keywords as values": b"machine other login default password #machine " + ENTRY,
    "two entries": ENTRY + b"machine 127.0.0.1 login other password wrong\ndefault login x",
}


@pytest.mark.parametrize("name", NETRC_FILES)
async def test_netrc_is_read_as_people_write_it(session, server, netrc, name):
    netrc.write_bytes(NETRC_FILES[name])
    require(server, "Authorization", BASIC, "Basic")
    assert (await get(session, server.put("/a", b"ok"))).body == b"ok"


async def test_a_broken_netrc_is_named_but_not_quoted(session, server, netrc):
    netrc.write_text(ENTRY.decode(), encoding="utf-16")
    server.refuse(401, {"WWW-Authenticate": "Basic"})
    with pytest.raises(AccessDeniedError, match="netrc' cannot be read") as caught:
        await get(session, server.url)
    assert "secret" not in str(caught.value)


def lacks_digest(request):
    scheme, _, fields = request.headers.get("Authorization", "").partition(" ")
    if scheme != "Digest":
        return True
    sent = parse_keqv_list(parse_http_list(fields))

    def hashed(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    login, target = hashed("me", "a, b", "secret"), hashed(request.method, request.target)
    return sent["response"] != hashed(login, "n", sent["nc"], sent["cnonce"], "auth", target)


@pytest.mark.parametrize("in_url", [False, True])
async def test_a_digest_challenge_is_answered(session, server, netrc, in_url):
    challenge = 'Negotiate, Digest realm="a, b", nonce="n", qop="auth", NTLM'
    server.refuse(401, {"WWW-Authenticate": challenge}, when=lacks_digest)
    netrc.write_text("" if in_url else "machine 127.0.0.1 login me password secret")
    for path in ("/a", "/b"):
        url = server.put(path, b"ok").replace("//", "//me:secret@" if in_url else "//")
        assert (await get(session, f"{url}?x=1")).body == b"ok"
    assert [request.status for request in server.requests] == [401, 200, 200]
    if in_url:  # Another caller of the same client does not get in on that login.
        with pytest.raises(AccessDeniedError):
            await get(session, f"{server.url}/a")
