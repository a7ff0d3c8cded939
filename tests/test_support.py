"""The loopback servers do what other tests rely on, as seen by clients that are not ours."""

import asyncio
import http.client
import os
import ssl
import threading
from contextlib import closing

import httpx2
import huggingface_hub
import pytest
from huggingface_hub import errors

from tests.support.data import MiB, blob, read_tree
from tests.support.environment import dead_url
from tests.support.messages import corrupt, ignore_range
from tests.support.processes import run_python, start_python
from tests.support.waiting import wait_until

CONTENT = blob(200_000)
FILES = {
    "config.json": b"{}",
    "empty": b"",
    "sub dir/a#b?%20é.txt": b"odd",
    "sub dir/model #1.safetensors": CONTENT,
}


@pytest.fixture
def client():
    with httpx2.Client(timeout=60, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) as client:
        yield client


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("kind", ["model", "dataset", "space"])
def test_the_official_client_downloads_and_verifies_a_repository(hub, hub_cache, kind, mirror):
    hub.mirror, hub.page_size = mirror, 2
    repo = hub.add("org/name", FILES, type=kind)
    folder = huggingface_hub.snapshot_download("org/name", repo_type=kind)
    assert folder == str(hub_cache / f"{kind}s--org--name" / "snapshots" / repo.sha)
    assert read_tree(folder) == FILES
    assert hub.file_bytes() == sum(map(len, FILES.values()))
    assert bool(hub.cdn.requests) != mirror
    checked = huggingface_hub.HfApi().verify_repo_checksums("org/name", repo_type=kind)
    assert (checked.checked_count, checked.mismatches) == (len(FILES), [])


def test_a_branch_moves_and_its_old_commit_stays(hub):
    repo = hub.add("gpt2", {"a": "1", "b": "2"})
    first = repo.sha
    repo.commit({"a": "3", "b": None}, branch="refs/pr/1")
    repo.commit({"c": "4"})
    trees = [
        read_tree(huggingface_hub.snapshot_download("gpt2", revision=revision))
        for revision in (first, "refs/pr/1", "main")
    ]
    assert trees == [{"a": b"1", "b": b"2"}, {"a": b"3"}, {"a": b"1", "b": b"2", "c": b"4"}]


def test_a_listing_can_be_of_one_folder(hub):
    hub.add("org/name", {"a/b/c": "", "a/d": "", "ab": ""})
    entries = huggingface_hub.HfApi().list_repo_tree("org/name", "a")
    assert [entry.path for entry in entries] == ["a/b", "a/d"]


@pytest.mark.parametrize(
    ("options", "asked", "error"),
    [
        # The official client takes a bare 401 for a missing repository over https only.
        ({"private": True}, {}, errors.HfHubHTTPError),
        ({"private": True}, {"token": "hf_LoopbackOutsiderToken"}, errors.RepositoryNotFoundError),
        ({"gated": True}, {}, errors.GatedRepoError),
        ({}, {"revision": "nope"}, errors.RevisionNotFoundError),
        ({}, {"filename": "nope"}, errors.EntryNotFoundError),
    ],
)
def test_the_official_client_understands_the_errors(hub, options, asked, error):
    hub.add("org/name", FILES, **options)
    with pytest.raises(error):
        huggingface_hub.hf_hub_download("org/name", **{"filename": "config.json", **asked})
    assert huggingface_hub.hf_hub_download("org/name", "config.json", token=hub.token)


def test_a_signed_url_holds_for_its_range_until_it_expires(hub, client):
    url = hub.file_url(hub.add("org/name", {"a.bin": CONTENT}), "a.bin")
    first, second = {"Range": "bytes=0-9"}, {"Range": "bytes=10-19"}
    narrow = client.head(url, headers=first).headers["Location"]
    wide = client.head(url).headers["Location"]
    assert client.get(narrow, headers=first).content == CONTENT[:10]
    assert client.get(narrow, headers=second).status_code == 403
    assert client.get(wide, headers=second).content == CONTENT[10:20]
    hub.cdn.expire()
    assert client.get(wide, headers=second).status_code == 403


def test_a_replaced_file_fails_its_old_validators(server, client):
    url = server.put("/a b", b"old")
    etag = client.head(url).headers["ETag"]
    server.put("/a b", b"new")
    assert client.get(url, headers={"If-Match": etag}).status_code == 412
    assert client.get(url, headers={"If-Range": etag, "Range": "bytes=1-"}).content == b"new"
    assert [request.connection for request in server.requests] == [1, 1, 1]


def test_bends_apply_where_and_as_often_as_asked(server, client):
    url = server.put("/a", b"abc")
    server.refuse(503, when="/b")
    server.bend(ignore_range, times=2)
    server.bend(corrupt, times=1)
    bodies = [client.get(url, headers={"Range": "bytes=1-1"}).content for _ in range(3)]
    assert bodies == [b"\x9ebc", b"abc", b"b"]
    assert client.get(f"{server.url}/b").status_code == 503


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_a_reply_is_cut_at_the_byte(server, client, framing):
    url = server.put("/a", CONTENT)
    server.bend(framing=framing)
    server.bend(cut_after=70_000, times=1)
    with closing(http.client.HTTPConnection(server.host, server.port)) as connection:
        connection.request("GET", "/a")
        try:
            body = connection.getresponse().read()
        except http.client.IncompleteRead as error:
            body = error.partial
    assert body == CONTENT[:70_000]
    assert client.get(url).content == CONTENT
    assert [request.sent for request in server.requests] == [70_000, len(CONTENT)]


def test_a_stall_ends_with_its_event_or_its_peer(server, client):
    url, release = server.put("/a", CONTENT), threading.Event()
    server.bend(stall_after=10, until=release)
    with client.stream("GET", url):
        wait_until(lambda: server.bytes_sent == 10)
    wait_until(lambda: server.active == 0)
    with client.stream("GET", url) as response:
        wait_until(lambda: server.bytes_sent == 20)
        release.set()
        assert response.read() == CONTENT


def test_an_endless_body_outgrows_its_file(server, client):
    url = server.put("/a", b"a")
    server.bend(endless=True)
    with client.stream("GET", url) as response:
        assert len(next(response.iter_bytes(MiB))) == MiB


def test_a_stopped_server_refuses_and_comes_back_on_its_port(server, client):
    url = server.put("/a", b"a")
    client.get(url)
    server.stop()
    with pytest.raises(httpx2.ConnectError):
        client.get(url)
    server.start()
    assert client.get(url).content == b"a"


@pytest.mark.parametrize(("tls", "methods"), [(False, ["GET", "GET"]), (True, ["CONNECT"])])
def test_the_proxy_forwards_and_tunnels(make_server, proxy, ca_file, tls, methods):
    url = make_server(tls=tls).put("/a", CONTENT)
    with httpx2.Client(proxy=proxy.url, verify=ssl.create_default_context(cafile=ca_file)) as http:
        assert [http.get(url).content, http.get(url).content] == [CONTENT, CONTENT]
    assert [request.method for request in proxy.requests] == methods


def test_a_child_process_inherits_the_isolation(hub_cache):
    done = run_python("""
        from huggingface_hub import constants
        print(constants.ENDPOINT, constants.HF_HUB_CACHE)
    """)
    assert done.stdout.split() == [dead_url(), str(hub_cache)]
    assert "HF_TOKEN" not in os.environ


def test_a_child_does_not_outlive_its_block():
    with start_python("import threading; threading.Event().wait()") as child:
        pass
    assert child.returncode == -9


async def test_an_async_test_runs_on_the_loop_in_its_name(request):
    assert type(asyncio.get_running_loop()).__module__.split(".")[0] == request.node.callspec.id
