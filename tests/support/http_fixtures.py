"""Fixtures for tests of the HTTP client and of what stands on it."""

import pytest

from aioresilient._http.client import HttpClient


@pytest.fixture
async def session():
    session = HttpClient(max_idle=16)
    yield session
    await session.aclose()


@pytest.fixture
def tls_server(make_server, ca_file, monkeypatch):
    """A server with TLS, whose authority is trusted."""
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    return make_server(tls=True)
