"""Proxies, certificates, and secrets that must stay where they belong."""

import contextlib
import logging
import socket
import traceback

import httpx2
import pytest

from aioresilient import Retry
from aioresilient.errors import AccessDeniedError, TransferError
from tests.support.data import KiB, MiB, blob, read_tree, sha256
from tests.support.kinds import BRISK, NAME, client, download, download_all, split_at_once
from tests.support.messages import corrupt

pytestmark = pytest.mark.one_loop

FILES = {"config.json": b"{}", NAME: blob(6 * MiB)}
CA_VARIABLES = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"]


@pytest.fixture
def secure_hub(make_hub, monkeypatch):
    for name in CA_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    hub = make_hub(tls=True)
    hub.add("org/model", FILES)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    return hub


@pytest.mark.parametrize("variable", CA_VARIABLES[:3])
def test_a_companys_proxy_and_authority_serve_every_request(
    secure_hub, proxy, ca_file, monkeypatch, tmp_path, variable
):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv(variable, str(ca_file))
    assert read_tree(download_all("org/model", tmp_path)) == FILES
    assert len(proxy.requests) >= secure_hub.connections + secure_hub.cdn.connections


def test_a_bad_certificate_fails_at_once_with_a_hint(secure_hub, tmp_path):
    with pytest.raises(AccessDeniedError, match="SSL_CERT_FILE"):
        download_all("org/model", tmp_path)
    assert secure_hub.requests == []


def test_an_address_that_does_not_route_is_raced(hub, tmp_path, monkeypatch):
    hub.add("org/model", FILES)
    with contextlib.ExitStack() as stack:
        # Once its backlog is full, a listener lets attempts go unanswered, as a dead route does.
        hole = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(3):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(hole.getsockname())
        addresses = [hole.getsockname(), (hub.host, hub.port)]
        found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address) for address in addresses]
        patch = stack.enter_context(monkeypatch.context())
        patch.setattr(socket, "getaddrinfo", lambda *args, **options: found)
        options = {"endpoint": f"http://localhost:{hub.port}", "retry": Retry(attempts=1)}
        assert read_tree(download_all("org/model", tmp_path, **options)) == FILES


def test_the_token_stays_with_its_scheme_host_and_port(hub, server, tmp_path):
    hub.add("org/model", FILES, private=True)
    elsewhere = server.put("config.json", FILES["config.json"])
    hub.refuse(302, {"Location": elsewhere}, when="config.json")
    assert read_tree(download_all("org/model", tmp_path, token=hub.token)) == FILES
    assert (server.host, len(server.requests)) == (hub.host, 1)
    assert not [r for r in server.requests + hub.cdn.requests if "Authorization" in r.headers]


def echo(status):
    def bend(request, reply):
        said = f"{request.target} {dict(request.headers)}"
        reply.replace(status, {"X-Error-Message": said, "Content-Type": said}, said.encode())

    return bend


def later(bend):
    """So that there is a journal to look at."""
    return lambda request, reply: request.range and request.range[0] and bend(request, reply)


FAULTS = {
    "echoed 403": later(echo(403)),
    "echoed 404": later(echo(404)),
    "echoed 500": later(echo(500)),
    "echoed page": echo(200),
    "dropped": later(lambda request, reply: setattr(reply, "drop", True)),
    "silent": later(lambda request, reply: setattr(reply, "delay", 600)),
    "wrong bytes": corrupt,
    "redirect loop": lambda request, reply: reply.replace(302, {"Location": request.target}),
    "bad redirect": lambda request, reply: reply.replace(302, {"Location": f"x:{request.target}"}),
}


@contextlib.contextmanager
def nothing_shows(secrets, caplog, folder):
    """Yields options for a call that must fail, and then looks wherever it could have told."""
    caplog.set_level(logging.DEBUG, logger="aioresilient")
    events = []
    retry = Retry(attempts=2, backoff=BRISK, on_retry=events.append)
    with pytest.raises(TransferError) as caught:
        yield {"retry": retry, "read": 0.1}, events.append
    written = [path for path in folder.rglob("*") if path.is_file()]
    places = [
        caplog.text,
        *traceback.format_exception(caught.value),
        *map(repr, events),
        *map(str, written),
        *(path.read_text("latin-1") for path in written if path.stat().st_size < 64 * KiB),
    ]
    assert [place for place in places if any(secret in place for secret in secrets)] == []


@pytest.mark.parametrize("fault", FAULTS)
@split_at_once
def test_no_token_or_signature_of_the_hub_shows(hub, tmp_path, caplog, monkeypatch, fault):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.1")
    hub.add("org/model", FILES, private=True)
    hub.cdn.bend(FAULTS[fault])
    with nothing_shows([hub.token, "Signature="], caplog, tmp_path) as (options, progress):
        download_all("org/model", tmp_path, token=hub.token, progress=progress, **options)


@pytest.mark.parametrize("status", [200, 401, 403, 404, 500])
def test_a_token_that_the_hub_echoes_is_not_repeated(hub, tmp_path, caplog, status):
    hub.bend(
        lambda request, reply: reply.replace(
            status, {"X-Error-Message": request.headers["Authorization"]}, hub.token.encode()
        )
    )
    with nothing_shows([hub.token], caplog, tmp_path) as (options, progress):
        download_all("org/model", tmp_path, token=hub.token, progress=progress, **options)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("transport", [None, httpx2.AsyncHTTPTransport], ids=["own", "httpx2"])
async def test_no_secret_of_a_url_shows(server, tmp_path, caplog, fault, transport):
    secret = sha256(b"secret")[:20]
    url = server.put(NAME, FILES[NAME]).replace("//", f"//user:{secret}@") + f"?sig={secret}"
    server.bend(FAULTS[fault], cut_after=MiB if fault in ("dropped", "silent") else None)
    digest = None if fault in ("dropped", "silent") else sha256(b"other bytes")
    with nothing_shows([secret], caplog, tmp_path) as (options, progress):
        async with client(transport=transport, **options) as made:
            options = {"sha256": digest, "mirrors": f"{url}2", "progress": progress}
            await made.fetch(url, tmp_path, **options)


@split_at_once
def test_a_run_with_a_fresh_signature_resumes(server, tmp_path):
    url = server.put(NAME, FILES[NAME])
    server.refuse(403, when=lambda request: request.range[0] and "old" in request.target)
    server.bend(delay=0.3, when=lambda request: request.range[0] and "old" in request.target)
    with pytest.raises(AccessDeniedError, match="ask for a fresh link"):
        download(f"{url}?X-Amz-Signature=old", tmp_path)
    server.reset()
    assert download(f"{url}?X-Amz-Signature=new", tmp_path) == FILES[NAME]
    assert min(request.range[0] for request in server.requests) > 0
