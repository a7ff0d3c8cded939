"""Downloads from nginx, and through squid and microsocks."""

import os
from pathlib import Path

import pytest

from aioresilient import Client
from aioresilient.errors import AccessDeniedError, UnavailableError
from tests.support.data import MiB, blob
from tests.support.waiting import wait_until

pytestmark = pytest.mark.one_loop

CONTENT = blob(12 * MiB)


async def download(url, folder):
    async with Client() as client:
        return (await client.fetch(url, folder / "file")).read_bytes()


@pytest.mark.parametrize("tls", [False, True])
async def test_a_file_comes_from_nginx(make_nginx, ca_file, monkeypatch, tmp_path, tls):
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    nginx = make_nginx("location = /latest { return 302 /a.bin; }", tls=tls)
    (nginx.folder / "www" / "a.bin").write_bytes(CONTENT)
    assert await download(f"{nginx.url}/latest", tmp_path) == CONTENT


@pytest.mark.parametrize("tls", [False, True], ids=["http-proxy", "https-proxy"])
async def test_files_come_through_squid(make_squid, server, tls_server, monkeypatch, tmp_path, tls):
    squid = make_squid(tls=tls)
    monkeypatch.setenv("ALL_PROXY", squid.url)
    for origin in (server, tls_server):
        assert await download(origin.put("/a", CONTENT), tmp_path / str(origin.port)) == CONTENT
    assert all("squid" in request.headers["Via"] for request in server.requests)
    wait_until(lambda: f"CONNECT 127.0.0.1:{tls_server.port}" in "".join(squid.requests()))


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
async def test_files_come_through_a_socks_proxy(
    make_socks, server, tls_server, monkeypatch, tmp_path, scheme
):
    socks = make_socks(login=("me", "p@ss"))
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:p%40ss@127.0.0.1:{socks.port}")
    for origin in (server, tls_server):
        assert await download(origin.put("/a", CONTENT), tmp_path / str(origin.port)) == CONTENT
        assert f"127.0.0.1:{origin.port}" in (socks.folder / "output").read_text()


@pytest.mark.parametrize("login", ["", "me:wrong@"])
async def test_a_socks_proxy_that_wants_a_login_is_named(
    make_socks, server, monkeypatch, tmp_path, login
):
    socks = make_socks(login=("me", "right"))
    monkeypatch.setenv("ALL_PROXY", f"socks5://{login}127.0.0.1:{socks.port}")
    with pytest.raises(AccessDeniedError, match="the proxy asks for a valid login"):
        await download(server.put("/a", b"ok"), tmp_path)


async def test_nginx_takes_a_login_from_netrc(make_nginx, tmp_path):
    nginx = make_nginx("auth_basic files; auth_basic_user_file users;")
    (nginx.folder / "users").write_text("me:{PLAIN}secret\n")
    (nginx.folder / "www" / "a.bin").write_bytes(CONTENT)
    Path(os.environ["NETRC"]).write_text("machine 127.0.0.1 login me password secret\n")
    assert await download(f"{nginx.url}/a.bin", tmp_path) == CONTENT
    assert sum(" 401 " in line for line in nginx.requests()) == 1


async def test_https_to_the_plain_port_of_nginx_names_the_cause(make_nginx, tmp_path):
    with pytest.raises(UnavailableError, match="answered, but not in TLS"):
        await download(make_nginx().url.replace("http", "https") + "/a", tmp_path)
