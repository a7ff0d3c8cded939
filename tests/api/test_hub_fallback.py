"""When a copy on this machine stands in for the Hub, and when it must not."""

import json
import shutil
import threading

import huggingface_hub
import pytest

from aioresilient import Client, Manifest, RateLimit, Retry, sync
from aioresilient._requests import outage
from aioresilient._resolve import hub as resolver
from aioresilient.errors import AccessDeniedError, NotFoundError, TransferError
from tests.support.data import MiB, blob, read_tree
from tests.support.kinds import brisk, download_all, manifest_of
from tests.support.models import MODEL, WEIGHTS, held
from tests.support.processes import run_cli
from tests.support.waiting import wait_until


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(resolver, "_WAIT_WITH_COPY", 0.5)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("refusal", ["token", "private", "disabled", "deleted"])
def test_a_whole_copy_is_served_when_the_hub_refuses(hub, repo, caplog, refusal, mirror):
    folder = sync.prefetch("org/model", exclude=WEIGHTS)
    hub.mirror, repo.private, repo.disabled = mirror, refusal == "private", refusal == "disabled"
    if refusal == "deleted":
        hub.repos.clear()
    token = "hf_expired" if refusal == "token" else None
    assert sync.prefetch("org/model", exclude=WEIGHTS, token=token) == folder
    assert sync.prefetch("org/model/config.json", token=token) == folder / "config.json"
    assert "is served from the cache and may be out of date" in caplog.text
    with pytest.raises((AccessDeniedError, NotFoundError)) as caught:
        sync.prefetch("org/model", token=token)
    assert str(caught.value) in caplog.text


@pytest.mark.parametrize("mirror", [False, True])
def test_a_deleted_branch_is_not_served(hub, repo, mirror):
    repo.commit({}, branch="old")
    sync.prefetch("org/model@old")
    del repo.refs["old"]
    hub.mirror = mirror
    with pytest.raises(NotFoundError, match="has no revision 'old'") as caught:
        sync.prefetch("org/model@old")
    assert type(caught.value) is NotFoundError


def test_time_in_the_clients_own_queue_is_no_outage(hub, repo, server, tmp_path, impatient, caplog):
    sync.prefetch("org/model")
    moved = repo.commit({"config.json": b"{}"})
    with Client(connections=1) as client:
        with held(server):
            other = client.start_prefetch(server.put("a.bin", blob(MiB)), tmp_path)
            wait_until(lambda: server.bytes_sent)
            job = client.start_prefetch("org/model")
            threading.Event().wait(1.5)
        assert job.result().name == moved
        other.result()
    assert "unavailable" not in caplog.text


def test_time_in_the_policys_own_limit_is_no_outage(hub, repo, impatient):
    sync.prefetch("org/model")
    moved, limit = repo.commit({"config.json": b"{}"}), RateLimit(concurrency=1)
    with Client(retry=Retry(limit=limit)) as client:
        with limit:
            job = client.start_prefetch("org/model")
            threading.Event().wait(1)
        assert job.result().name == moved


@pytest.mark.parametrize("fault", [{"status": 503}, {"drop": True}, {"delay": 600}], ids=str)
def test_a_known_outage_is_not_waited_for_again(hub, repo, monkeypatch, impatient, fault):
    with Client(retry=brisk(600)) as client:
        folder = client.start_prefetch("org/model").result()
        bend = hub.bend(**fault)
        assert client.start_prefetch("org/model").result() == folder
        monkeypatch.setattr(resolver, "_WAIT_WITH_COPY", 600)
        assert client.start_prefetch("org/model").result(30) == folder
        bend.remove()
        monkeypatch.setattr(outage, "_WAIT_IN_OUTAGE", 600)
        moved = repo.commit({"config.json": b"{}"})
        assert client.start_prefetch("org/model").result().name == moved


def test_a_whole_copy_beats_the_deadline(hub, repo, monkeypatch):
    folder = sync.prefetch("org/model")
    monkeypatch.setattr(resolver, "_WAIT_WITH_COPY", 600)
    hub.bend(delay=600)
    with Client() as client:
        assert client.start_prefetch("org/model", timeout=3).result() == folder


def test_a_mirrors_refusal_is_named_when_the_hub_is_down(hub, make_hub, repo):
    mirror = make_hub()
    hub.stop()
    headers = {mirror.url: {"Authorization": "Bearer wrong"}}
    with Client(retry=brisk(0.2), headers=headers) as client:
        job = client.start_prefetch("org/model", mirrors=mirror.url)
        with pytest.raises(AccessDeniedError, match=f"^{mirror.url} refuses"):
            job.result()


def lock(source="org/model", **options):
    done = run_cli("lock", source, **options)
    assert done.returncode == 0, done.stderr
    return Manifest.from_json(done.stdout)


def test_a_lock_follows_the_endpoint_and_offline_mode(hub, make_hub, repo, tmp_path, monkeypatch):
    manifest, other = lock(), make_hub()
    other.add("org/model", MODEL, private=True)
    hub.reset()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for endpoint in (other.url, ""):
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        with pytest.raises(NotFoundError, match="not cached"):
            sync.prefetch(manifest, tmp_path / "offline")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    with Client(endpoint=other.url, token=other.token) as client:
        assert read_tree(client.start_prefetch(manifest, tmp_path / "a").result()) == MODEL
    monkeypatch.setenv("HF_ENDPOINT", other.url)
    assert read_tree(sync.prefetch(manifest, tmp_path / "b", token=other.token)) == MODEL
    assert not hub.requests


def test_with_no_endpoint_set_a_lock_keeps_its_own_and_sends_no_token(
    hub, repo, tmp_path, monkeypatch
):
    manifest = lock()
    monkeypatch.delenv("HF_ENDPOINT")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    assert read_tree(sync.prefetch(manifest, tmp_path, token=hub.token)) == MODEL
    assert not hub.matching(lambda request: "Authorization" in request.headers)


@pytest.mark.parametrize("why", ["offline", "refused"])
def test_a_snapshot_without_a_listing_cannot_be_locked(hub, repo, why):
    huggingface_hub.hf_hub_download("org/model", "config.json", endpoint=hub.url)
    env = {"HF_HUB_OFFLINE": "1"} if why == "offline" else {"HF_TOKEN": "hf_expired"}
    done = run_cli("lock", "org/model", env=env)
    assert (bool(done.returncode), done.stdout) == (True, "")
    assert "without its listing" in done.stderr


@pytest.mark.parametrize("listing", [True, False])
def test_offline_a_local_dir_of_huggingface_hub_is_served(
    hub, repo, tmp_path, monkeypatch, listing
):
    huggingface_hub.snapshot_download("org/model", endpoint=hub.url, local_dir=tmp_path)
    if not listing:
        shutil.rmtree(tmp_path / ".cache/huggingface/trees", ignore_errors=True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert read_tree(sync.prefetch("org/model", tmp_path)) == MODEL
    with pytest.raises(NotFoundError, match="not cached"):
        sync.prefetch("org/model@v2", tmp_path)
    (tmp_path / "config.json").write_bytes(bytes(len(MODEL["config.json"])))
    with pytest.raises(TransferError, match=r"config\.json"):
        sync.prefetch("org/model", tmp_path)


@pytest.mark.parametrize("sound", [True, False])
@pytest.mark.parametrize("to", [None, "folder"])
def test_a_blob_in_the_shared_store_is_used_if_it_is_sound(
    hub, repo, hub_cache, tmp_path, to, sound
):
    def add_xet_hash(request, reply):
        items = json.loads(reply.body)
        items = [item | {"xetHash": "ab" * 32} if "lfs" in item else item for item in items]
        reply.body = json.dumps(items).encode()

    hub.bend(add_xet_hash, when="/tree/")
    shared = hub_cache / "blobs/ab" / ("ab" * 32)
    shared.parent.mkdir(parents=True)
    shared.write_bytes(MODEL[WEIGHTS] if sound else bytes(len(MODEL[WEIGHTS])))
    assert read_tree(sync.prefetch("org/model", to and tmp_path / to)) == MODEL
    assert bool(hub.file_requests(WEIGHTS)) != sound


@pytest.mark.parametrize("digest", [True, False])
def test_a_mirrors_refusal_of_a_file_is_named_when_the_source_is_down(
    make_server, tmp_path, digest
):
    source, mirror = make_server(), make_server()
    manifest = manifest_of({"a": b"a"}, bases=[source.url, mirror.url], digest=digest)
    source.stop()
    mirror.refuse(403)
    with pytest.raises(AccessDeniedError, match=f"^{mirror.url}/a answered HTTP 403"):
        download_all(manifest, tmp_path, retry=brisk(0.2))


@pytest.mark.usefixtures("impatient")
def test_a_snapshot_that_may_lack_files_does_not_stand_in_for_a_slow_hub(hub, repo, hub_cache):
    huggingface_hub.hf_hub_download("org/model", "config.json", cache_dir=hub_cache)
    hub.bend(delay=1, when="/api/", times=1)
    assert read_tree(sync.prefetch("org/model")) == MODEL


@pytest.mark.usefixtures("impatient")
def test_but_it_does_for_one_that_fails(hub, repo, hub_cache):
    huggingface_hub.hf_hub_download("org/model", "config.json", cache_dir=hub_cache)
    hub.refuse(503)
    with Client() as made:  # Its retries would go on for two minutes.
        assert set(read_tree(made.start_prefetch("org/model").result(30))) == {"config.json"}


def test_offline_the_cache_outranks_a_folder_that_is_taken_on_trust(hub, tmp_path, monkeypatch):
    repo = hub.add("org/model", {"model.bin": b"old"})
    huggingface_hub.snapshot_download("org/model", local_dir=tmp_path)
    repo.commit({"model.bin": b"new"})
    sync.prefetch("org/model")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (sync.prefetch("org/model", tmp_path) / "model.bin").read_bytes() == b"new"
