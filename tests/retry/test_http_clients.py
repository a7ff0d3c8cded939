"""The errors that real clients raise over real sockets."""

import asyncio
import functools
import urllib.request

import aiohttp
import httpx
import httpx2
import huggingface_hub
import pytest
import requests
from huggingface_hub.utils import get_session, hf_raise_for_status

from aioresilient import is_transient, retry
from aioresilient.testing import no_waits
from tests.support import environment

BODY = b"x" * 1000


def with_httpx(module, url, timeout):
    # The bundle of authorities is slow to load, and only the test of certificates needs one.
    response = module.get(url, timeout=timeout, verify=url.startswith("https"))
    return response.raise_for_status().content


def with_requests(url, timeout):
    response = requests.get(url, timeout=timeout)
    response.raise_for_status()
    return response.content


def with_urllib(url, timeout):
    with urllib.request.urlopen(url, timeout=timeout) as response:
        return response.read()


def with_aiohttp(url, timeout):
    async def get():
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout)) as session,
            session.get(url, raise_for_status=True) as response,
        ):
            return await response.read()

    return asyncio.run(get())


def with_huggingface_hub(url, timeout):
    response = get_session().get(url, timeout=timeout)
    hf_raise_for_status(response)
    return response.content


CLIENTS = {
    "httpx": functools.partial(with_httpx, httpx),
    "httpx2": functools.partial(with_httpx, httpx2),
    "requests": with_requests,
    "urllib": with_urllib,
    "aiohttp": with_aiohttp,
    "huggingface_hub": with_huggingface_hub,
}


@pytest.fixture(params=CLIENTS)
def get(request):
    return lambda url, timeout=60: CLIENTS[request.param](url, timeout)


def error_of(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return error
    pytest.fail("The call succeeded.")


def test_a_refused_connection_is_transient(get):
    assert is_transient(error_of(get, environment.dead_url()))


@pytest.mark.parametrize(
    "bend",
    [
        {"drop": True},
        {"cut_after": 10},
        {"cut_after": 10, "framing": "chunked"},
        {"delay": 60},
        {"stall_after": 10},
    ],
    ids=str,
)
def test_a_broken_or_silent_reply_is_transient(get, server, bend):
    server.bend(**bend)
    timeout = 0.05 if bend.keys() & {"delay", "stall_after"} else 60
    assert is_transient(error_of(get, server.put("/a", BODY), timeout))


def test_a_status_decides(get, server):
    transient = []
    for status in (400, 401, 403, 404, 408, 416, 429, 500, 501, 502, 503, 504):
        server.refuse(status, times=1)
        if is_transient(error_of(get, server.url)):
            transient.append(status)
    assert transient == [408, 429, 500, 502, 503, 504]


def test_a_bad_certificate_is_permanent(get, make_server):
    error = error_of(get, make_server(tls=True).put("/a", BODY))
    assert "CERTIFICATE_VERIFY_FAILED" in str(error)
    assert not is_transient(error)


def test_a_malformed_url_is_permanent(get):
    error = error_of(get, "nonsense://127.0.0.1/a")
    assert "nonsense" in str(error)
    assert not is_transient(error)


@pytest.mark.parametrize("headers", [{"Retry-After": 200}, {"RateLimit": '"api";r=0;t=200'}])
def test_the_servers_wait_is_honoured(get, server, headers):
    events = []
    server.refuse(429, headers, times=1)
    with no_waits():
        assert retry(on_retry=events.append).call_sync(get, server.put("/a", BODY)) == BODY
    assert [200 <= event.delay <= 201 for event in events] == [True]


@pytest.mark.parametrize("module", [httpx, httpx2])
async def test_an_async_client_rides_out_faults_and_a_returned_503(module, server):
    events, url = [], server.put("/a", BODY)
    server.bend(cut_after=10, when=lambda request: len(server.requests) == 1)
    server.refuse(503, {"Retry-After": 200}, when=lambda request: len(server.requests) == 2)
    policy = retry(on_result=lambda reply: reply.status_code == 503, on_retry=events.append)
    async with module.AsyncClient(verify=False) as client:
        with no_waits():
            assert (await policy.call(client.get, url)).content == BODY
    assert [event.delay >= 200 for event in events] == [False, True]


@pytest.mark.recent_hub
def test_the_hubs_own_errors(hub, monkeypatch):
    hub.add("org/model", {"config.json": "{}"})
    hub.add("org/gated", {"config.json": "{}"}, gated=True)
    api = huggingface_hub.HfApi(endpoint=hub.url)
    download = functools.partial(api.hf_hub_download, filename="config.json")
    assert not is_transient(error_of(api.model_info, "org/absent"))
    assert not is_transient(error_of(api.model_info, "org/model", revision="absent"))
    assert not is_transient(error_of(download, "org/gated"))
    assert not is_transient(error_of(download, "org/model", local_files_only=True))
    hub.refuse(503)
    assert is_transient(error_of(api.model_info, "org/model"))
    assert is_transient(error_of(api.snapshot_download, "org/model"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert not is_transient(error_of(download, "org/model"))
    assert not is_transient(error_of(api.model_info, "org/model"))
