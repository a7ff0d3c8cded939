"""Downloads from nginx, and through squid and microsocks."""

import pytest

from aioresilient import Client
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
