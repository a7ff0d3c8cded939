"""Opening, keeping and dropping connections: names, TLS, proxies, transports and cancels."""

import asyncio
import contextlib
import errno
import functools
import gc
import os
import random
import socket
import ssl

import httpx2
import pytest

from aioresilient._http import tls
from aioresilient._http.address import parse_address
from aioresilient._http.client import HttpClient
from aioresilient._http.native import pool
from aioresilient._http.proxies import proxy_for
from aioresilient._model.failures import TransientError
from aioresilient.errors import AccessDeniedError, UnavailableError
from tests.support.data import MiB, blob
from tests.support.environment import dead_url
from tests.support.http_client import drain, get, read, reader_of
from tests.support.listener import Listener
from tests.support.proxy import Proxy
from tests.support.tls import server_context
from tests.support.waiting import async_wait_until, wait_until

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")


@pytest.fixture
def no_authority(monkeypatch):
    for name in CA_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def names(monkeypatch):
    """Makes `*.test` resolve to the loopback ports in `names.ports`, and records the lookups."""

    real = socket.getaddrinfo

    def look_up(host, *args, **options):
        if host == "127.0.0.1":
            return real(host, *args, **options)
        look_up.asked.append(host)
        if not look_up.ports:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [
            (socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", p)) for p in look_up.ports
        ]

    look_up.asked, look_up.ports = [], []
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return look_up


@pytest.fixture
async def adapted():
    session = HttpClient(max_idle=4, transport=httpx2.AsyncHTTPTransport)
    yield session
    await session.aclose()


async def test_a_connection_dropped_while_idle_is_replaced_within_the_try(session, server):
    url = server.put("/a", b"ok")
    await get(session, url)
    server.drop_connections()  # The loop has no turn in which to notice.
    assert (await get(session, url)).body == b"ok"
    server.bend(drop=True, times=1)
    assert (await get(session, url)).body == b"ok"
    assert server.connections == 3


async def test_a_new_connection_that_is_dropped_is_transient(session, server):
    server.bend(drop=True)
    with pytest.raises(TransientError, match="closed without a reply"):
        await get(session, server.url)
    assert server.connections == 1


async def test_idle_connections_are_bounded_and_expire(server, monkeypatch):
    session, url = HttpClient(max_idle=2), server.put("/a", b"ok")
    await asyncio.gather(*(get(session, url) for _ in range(6)))
    wait_until(lambda: server.open_connections == 2)
    session.close_idle()
    wait_until(lambda: server.open_connections == 0)
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    await get(session, url)
    await async_wait_until(lambda: server.open_connections == 0)


@pytest.mark.parametrize("settle", [False, True])
async def test_requests_use_the_connections_opened_ahead(session, tls_server, settle):
    url = tls_server.put("/a", b"ok")
    session.preconnect(url, 4)
    session.preconnect(url, 4)
    if settle:
        await async_wait_until(lambda: tls_server.connections == 4)
        await asyncio.sleep(0.1)  # Session tickets come, and must not be taken for a close.
    await asyncio.gather(*(get(session, url) for _ in range(4)))
    assert tls_server.connections == 4


async def test_a_silent_host_counts_as_reached_on_a_connection_opened_ahead(session, server):
    server.bend(delay=600)
    session.preconnect(server.url, 1)
    await async_wait_until(lambda: session._native.has_idle(parse_address(server.url).origin))
    async with asyncio.TaskGroup() as tasks:
        request = tasks.create_task(get(session, server.url))
        await async_wait_until(lambda: server.requests)
        request.cancel()
    assert session.is_reachable(server.url)


async def test_opening_ahead_fails_quietly_and_can_be_called_off(session, server):
    session.preconnect("http://", 1)
    session.preconnect(dead_url(), 2)
    with pytest.raises(TransientError, match="refused"):
        await get(session, dead_url())
    session.preconnect(server.url, 3)
    await asyncio.sleep(0)
    await session.aclose()
    assert asyncio.all_tasks() == {asyncio.current_task()}
    wait_until(lambda: server.open_connections == 0)


async def test_concurrent_connections_share_a_lookup_but_a_failure_is_forgotten(
    session, server, names
):
    server.put("/a", b"ok")
    with pytest.raises(TransientError, match="name was not found"):
        await get(session, "http://files.test/a")
    names.ports = [server.port]
    await asyncio.gather(*(get(session, "http://files.test/a") for _ in range(5)))
    assert len(names.asked) == 2
    assert server.requests[0].headers["Host"] == "files.test"


async def test_an_address_that_does_not_answer_loses_the_race(session, server, names):
    server.put("/a", b"ok")
    full = socket.create_server(("127.0.0.1", 0), backlog=0)
    with full, socket.create_connection(full.getsockname()):  # Later handshakes get no answer.
        names.ports = [full.getsockname()[1], server.port]
        assert (await get(session, "http://files.test/a")).body == b"ok"


async def test_running_out_of_descriptors_is_transient(session, server, monkeypatch):
    def refuse(*args):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(socket, "socket", refuse)
        with pytest.raises(TransientError, match="too many open files"):
            await get(session, server.url)


@pytest.mark.parametrize("variable", CA_VARIABLES[:3])
async def test_the_first_variable_that_is_set_names_the_authority(
    session, make_server, ca_file, monkeypatch, no_authority, variable
):
    monkeypatch.setenv(variable, str(ca_file))
    for later in CA_VARIABLES[CA_VARIABLES.index(variable) + 1 :]:
        monkeypatch.setenv(later, "/nowhere")
    assert (await get(session, make_server(tls=True).put("/a", b"ok"))).body == b"ok"


@pytest.mark.parametrize("kind", ["native", "adapted"])
async def test_an_unknown_authority_is_refused_with_a_hint(
    session, adapted, make_server, no_authority, kind
):
    with pytest.raises(AccessDeniedError, match=r"not trusted.*set SSL_CERT_FILE"):
        await get(session if kind == "native" else adapted, make_server(tls=True).url)


async def test_a_certificate_for_another_name_is_refused(session, tls_server, names):
    names.ports = [tls_server.port]
    with pytest.raises(AccessDeniedError, match="mismatch"):
        await get(session, "https://files.test/a")


async def test_an_unreadable_authority_names_its_variable(session, tls_server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "/nowhere.pem")
    with pytest.raises(AccessDeniedError, match="point SSL_CERT_FILE at a PEM file"):
        await get(session, tls_server.url)


@pytest.fixture
def no_system_authorities(monkeypatch, no_authority, tmp_path):
    paths = ssl.get_default_verify_paths()._replace(cafile=None, capath=str(tmp_path))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(tls, "_SYSTEM_BUNDLES", ())
    monkeypatch.setattr(tls, "_has_keychain", lambda: False)
    tls.make_context.cache_clear()
    yield
    tls.make_context.cache_clear()


@pytest.mark.usefixtures("no_system_authorities")
async def test_a_system_without_authorities_is_named_as_the_cause(session, make_server):
    with pytest.raises(AccessDeniedError, match="no certificate authorities; install ca-cert"):
        await get(session, make_server(tls=True).url)


@pytest.mark.usefixtures("no_system_authorities")
async def test_the_distributions_bundle_is_used_if_openssl_has_none(
    session, make_server, ca_file, monkeypatch
):
    monkeypatch.setattr(tls, "_SYSTEM_BUNDLES", ("/nowhere.pem", str(ca_file)))
    assert (await get(session, make_server(tls=True).put("/a", b"ok"))).body == b"ok"


@pytest.mark.usefixtures("no_system_authorities")
async def test_with_a_keychain_truststore_decides(session, make_server, ca_file, monkeypatch):
    monkeypatch.setattr(tls, "_has_keychain", lambda: True)
    url, context = make_server(tls=True).put("/a", b"ok"), tls.make_context(None)
    assert type(context).__module__.startswith("truststore")
    with pytest.raises(AccessDeniedError, match="not trusted"):
        await get(session, url)
    context.load_verify_locations(ca_file)
    assert (await get(session, url)).body == b"ok"


class PlainServer(Listener):
    def converse(self, sock, number):
        sock.recv(65536)
        sock.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
        sock.recv(1)


@pytest.mark.parametrize("kind", ["session", "adapted"])
async def test_https_to_a_plain_port_fails_at_once(session, adapted, kind):
    with PlainServer() as server, pytest.raises(UnavailableError, match="not in TLS; write http:"):
        await get(session if kind == "session" else adapted, server.url.replace("http", "https"))


async def test_a_failed_handshake_with_a_host_that_has_worked_is_transient(session, tls_server):
    url = tls_server.put("/a", b"ok")
    await get(session, url)
    session.close_idle()
    tls_server._tls, tls_server.converse = None, functools.partial(PlainServer.converse, None)
    with pytest.raises(TransientError, match="TLS handshake failed"):
        await get(session, url)


async def test_a_plain_proxy_written_as_https_is_named(session, server, monkeypatch):
    with PlainServer() as proxy:
        monkeypatch.setenv("HTTP_PROXY", url := proxy.url.replace("http", "https"))
        with pytest.raises(UnavailableError, match=f"the proxy {url} answered, but not in TLS"):
            await get(session, server.url)


async def test_proxies_carry_plain_and_secure_requests(
    session, server, tls_server, proxy, monkeypatch
):
    proxy.credentials = "me:p@ss"
    monkeypatch.setenv("http_proxy", f"me:p%40ss@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{proxy.port}/")
    for origin in (server, tls_server):
        assert (await get(session, origin.put("/a", blob(MiB)))).body == blob(MiB)
        assert "Proxy-Authorization" not in origin.requests[0].headers
    assert [(request.method, request.target) for request in proxy.requests] == [
        ("GET", f"{server.url}/a"),
        ("CONNECT", f"127.0.0.1:{tls_server.port}"),
    ]


async def test_a_proxy_that_refuses_or_is_down_is_named(
    session, server, tls_server, proxy, monkeypatch
):
    proxy.credentials = "me:right"
    monkeypatch.setenv("ALL_PROXY", f"http://me:wrong@127.0.0.1:{proxy.port}")
    for origin in (server, tls_server):
        with pytest.raises(AccessDeniedError, match="the proxy asks for a valid login"):
            await get(session, origin.url)
    monkeypatch.setenv("ALL_PROXY", dead_url().replace("//", "//me:secret@"))
    with pytest.raises(TransientError, match=f"the proxy {dead_url()}: connection refused"):
        await get(session, server.url)
    monkeypatch.setenv("ALL_PROXY", "gopher://127.0.0.1:1")
    with pytest.raises(AccessDeniedError, match=r"gopher proxy .* cannot be used"):
        await get(session, server.url)


async def test_a_proxy_may_itself_speak_tls(session, tls_server, server, monkeypatch):
    with Proxy() as proxy:
        proxy._tls = server_context()
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert (await get(session, server.put("/a", b"ok"))).body == b"ok"
        assert [request.target for request in proxy.requests] == [f"{server.url}/a"]


@pytest.mark.parametrize(
    ("rules", "url", "exempt"),
    [
        ("*", "http://a.test", True),
        ("x.test, A.test", "http://files.a.test", True),
        (".a.test", "http://a.test", True),
        ("*.a.test", "http://b.a.test", True),
        ("a.test", "http://data.test", False),
        ("a.test:81", "http://a.test:81", True),
        ("a.test:81", "http://a.test", False),
        ("10.0.0.0/8", "http://10.1.2.3", True),
        ("10.0.0.0/8", "http://a.test", False),
        ("::1", "http://[::1]:81", True),
        ("", "http://a.test", False),
    ],
)
def test_no_proxy(monkeypatch, rules, url, exempt):
    monkeypatch.setenv("HTTP_PROXY", dead_url())
    monkeypatch.setenv("NO_PROXY", rules)
    assert proxy_for(parse_address(url).origin) == (None if exempt else dead_url())


async def test_a_users_transport_serves_signed_ranges_over_kept_connections(adapted, hub):
    content = blob(MiB)
    url = hub.file_url(hub.add("org/model", {"a.bin": content}), "a.bin")
    reader = reader_of(adapted, url, locate=True)
    for start in (0, 300_000):
        reply = await reader.open((start, start + 300_000))
        buffer = memoryview(bytearray(300_000))
        filled = 0
        while filled < len(buffer):
            filled += await reply.readinto(buffer[filled:])
        reply.close()
        assert buffer == content[start : start + 300_000]
    assert hub.cdn.connections == 1


async def test_a_users_transport_may_be_a_mock():
    def answer(request):
        return httpx2.Response(200, content=request.url.path.encode())

    session = HttpClient(max_idle=1, transport=lambda: httpx2.MockTransport(answer))
    assert (await get(session, f"{dead_url()}/a")).body == b"/a"
    await session.aclose()


async def test_a_users_transport_fails_with_transient_errors(adapted, server):
    with pytest.raises(TransientError, match="ConnectError"):
        await get(adapted, dead_url())
    server.bend(cut_after=10)
    with pytest.raises(TransientError):
        await get(adapted, server.put("/a", blob(100)))


@pytest.mark.parametrize("transport", [None, httpx2.AsyncHTTPTransport], ids=["native", "adapted"])
async def test_cancels_at_random_moments_leak_nothing(server, tls_server, transport):
    origin, chance = server if transport else tls_server, random.Random(0)
    url = origin.put("/a", blob(300_000))
    origin.bend(rate=10e6)
    await get(warm := HttpClient(max_idle=0), url)
    await warm.aclose()
    wait_until(lambda: origin.open_connections == 0)
    gc.collect()
    descriptors = len(os.listdir("/dev/fd"))
    session = HttpClient(max_idle=4, transport=transport)

    async def fetch():
        await drain(await reader_of(session, url).open(None))

    async def interrupt():
        session.preconnect(url, 2)
        task = asyncio.create_task(fetch())
        await asyncio.sleep(chance.uniform(0, 0.05))
        for _ in range(chance.randint(1, 3)):
            task.cancel()
            await asyncio.sleep(0)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    gc.disable()  # It would close what has leaked.
    try:
        for _ in range(15):
            await asyncio.gather(*(interrupt() for _ in range(8)))
        assert (await read(reader_of(session, url)))[3] == blob(300_000)
        await session.aclose()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        if transport is None:  # httpx2 leaves a half-open socket to the collector now and then.
            wait_until(lambda: len(os.listdir("/dev/fd")) <= descriptors, timeout=20)
    finally:
        gc.enable()
