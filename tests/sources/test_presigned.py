"""Large S3 objects come through presigned URLs, and through obstore after any refusal."""

import os

import pytest

from tests.support.data import MiB, blob, read_tree
from tests.support.kinds import download_all
from tests.support.object_store import ObjectServer
from tests.support.s3 import s3_environment
from tests.support.seaweedfs import seaweedfs, seaweedfs_server  # noqa: F401 (fixtures)

KEY, DATA = "a b#?%41+é.bin", blob(5 * MiB)
SOURCE = "s3://bucket/p/"


def by_our_client(request):
    return request.headers.get("User-Agent") == "aioresilient"


def reads(store):
    return store.matching(lambda request: request.method == "GET" and KEY in request.path)


@pytest.fixture
def store(store):
    store.write(f"p/{KEY}", DATA)
    return store


def test_every_range_is_presigned_and_held_to_the_listed_version(store, tmp_path):
    download_all(SOURCE, tmp_path)
    assert read_tree(tmp_path) == {KEY: DATA}
    assert len(reads(store)) > 1
    for request in reads(store):
        assert "X-Amz-Signature=" in request.target
        assert request.headers["If-Match"] == store.objects[f"p/{KEY}"].etag


def test_a_public_bucket_gets_no_signature(store, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    download_all(SOURCE, tmp_path)
    assert read_tree(tmp_path) == {KEY: DATA}
    assert all(by_our_client(each) and "?" not in each.target for each in reads(store))
    assert not store.matching(lambda each: "Authorization" in each.headers or "latest" in each.path)


@pytest.mark.parametrize("status", [301, 400, 403])
def test_a_bucket_that_refuses_presigned_urls_is_read_through_obstore(store, tmp_path, status):
    refusal = store.reject(status, "AccessDenied", when=by_our_client)
    download_all(SOURCE, tmp_path)
    assert refusal.hits
    assert read_tree(tmp_path) == {KEY: DATA}


def test_a_transient_failure_is_retried_and_is_no_refusal(store, tmp_path):
    store.reject(503, "SlowDown", when=by_our_client, times=2)
    download_all(SOURCE, tmp_path)
    assert read_tree(tmp_path) == {KEY: DATA}
    assert all(map(by_our_client, reads(store)))


def test_an_object_that_is_replaced_is_never_mixed(store, tmp_path):
    new = blob(len(DATA), seed=1)
    store.bend(lambda *_: store.write(f"p/{KEY}", new), when=by_our_client, times=1)
    download_all(SOURCE, tmp_path, connections=1)
    assert read_tree(tmp_path)[KEY] in (DATA, new)


def test_options_for_obstores_connections_keep_the_bytes_on_them(store, tmp_path):
    options = {"client_options": {"user_agent": "mine", "allow_http": True}}
    download_all(SOURCE, tmp_path, buckets={"s3://bucket": options})
    assert {request.headers["User-Agent"] for request in reads(store)} == {"mine"}


def test_a_certificate_that_only_aws_ca_bundle_names_is_trusted(ca_file, tmp_path, monkeypatch):
    with ObjectServer(tls=True) as server:
        for name, value in {**s3_environment(server.url), "AWS_CA_BUNDLE": ca_file}.items():
            monkeypatch.setenv(name, str(value))
        server.write(f"p/{KEY}", DATA)
        download_all(SOURCE, tmp_path / "out")
    assert read_tree(tmp_path / "out") == {KEY: DATA}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_presigns_too(store, tmp_path):
    download_all(SOURCE, tmp_path / "parent")
    if not (child := os.fork()):
        try:
            download_all(SOURCE, tmp_path / "child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert read_tree(tmp_path / "child") == {KEY: DATA}
    assert all(map(by_our_client, reads(store)))


def test_a_real_server_accepts_the_signature(seaweedfs, tmp_path, monkeypatch):  # noqa: F811
    url = seaweedfs.put(f"p/{KEY}", DATA)
    monkeypatch.delattr("aioresilient._sources.bucket._ObjectReader._get")
    download_all(url, f"{tmp_path}/")
    assert read_tree(tmp_path) == {KEY: DATA}
