"""Every way to name something on the Hub, and the tokens that open it."""

import os
from pathlib import Path

import pytest

from aioresilient import Client, sync
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError
from tests.support.data import blob, read_tree
from tests.support.models import MODEL, WEIGHTS


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("model", "org/name"),
        ("model", " org/name\n"),
        ("model", "hf://org/name@main"),
        ("model", "{hub}/org/name"),
        ("model", "{hub}/org/name/tree/main?not-for-all-audiences=true"),
        ("dataset", "datasets/org/name"),
        ("dataset", "hf://datasets/org/name"),
        ("dataset", "{hub}/datasets/org/name"),
        ("space", "hf://spaces/org/name"),
    ],
)
def test_a_repository_lands_in_the_standard_cache(hub, hub_cache, kind, source):
    repo = hub.add("org/name", MODEL, type=kind)
    folder = sync.prefetch(source.format(hub=hub.url))
    assert folder == hub_cache / f"{kind}s--org--name/snapshots/{repo.sha}"
    assert read_tree(folder) == MODEL


@pytest.mark.parametrize("revision", ["v2", "feature/x", "refs/pr/1"])
def test_a_revision_is_an_option_or_part_of_the_source(repo, hub_cache, revision):
    commit = repo.commit({"new.txt": "new"}, branch=revision)
    folder = sync.prefetch("org/model", revision=revision)
    assert folder.name == commit
    assert (hub_cache / "models--org--model/refs" / revision).read_text() == commit
    assert sync.prefetch(f"hf://org/model@{revision.replace('feature/', 'feature%2F')}") == folder
    assert sync.prefetch(f"hf://org/model@{commit}") == folder


@pytest.mark.parametrize("to", [None, "folder"])
@pytest.mark.parametrize("path", ["pooling", "pooling/config.json"])
def test_a_sub_path_fetches_and_returns_only_itself(repo, hub_cache, tmp_path, to, path):
    root = tmp_path / to if to else hub_cache / f"models--org--model/snapshots/{repo.sha}"
    assert sync.prefetch(f"hf://org/model/{path}", to and root) == root / path
    assert list(read_tree(root)) == ["pooling/config.json"]


def test_fetch_takes_a_files_page_or_name(hub, repo, tmp_path):
    page = f"{hub.url}/org/model/blob/main/pooling/config.json"
    assert sync.fetch(page, tmp_path) == tmp_path / "config.json"
    assert sync.fetch(f"org/model/{WEIGHTS}", tmp_path / "w").read_bytes() == MODEL[WEIGHTS]
    with pytest.raises(ManifestError, match="prefetch"):
        sync.fetch("org/model", tmp_path / "all")


def test_include_exclude_and_weights_choose_files(hub, tmp_path):
    hub.add("org/model", MODEL | {"pytorch_model.bin": b"torch", "onnx/model.onnx": b"onnx"})
    chosen = sync.prefetch("org/model", tmp_path / "a", include="*.json", exclude="pooling/")
    assert sorted(read_tree(chosen)) == ["config.json", "tokenizer.json"]
    assert read_tree(sync.prefetch("org/model", tmp_path / "b", weights="safetensors")) == MODEL
    with pytest.raises(NotFoundError, match="safetensors, pytorch, onnx"):
        sync.prefetch("org/model", weights="gguf")
    with pytest.raises(NotFoundError, match=r"no file .* matches '\*.txt'"):
        sync.prefetch("org/model", include="*.txt")


def test_resolving_takes_one_revision_call_and_one_paged_listing(hub):
    files = {f"part-{n}.bin": blob(100, n) for n in range(7)}
    hub.add("org/model", files)
    hub.page_size = 3
    assert read_tree(sync.prefetch("org/model")) == files
    assert (len(hub.matching("/revision/")), len(hub.matching("/tree/"))) == (1, 3)


def test_a_second_call_moves_no_bytes_and_a_new_commit_only_its_changes(hub, repo):
    old = sync.prefetch("org/model")
    hub.reset()
    assert sync.prefetch("org/model") == old
    assert not hub.file_requests()
    repo.commit({"config.json": "{}", "tokenizer.json": None})
    assert read_tree(sync.prefetch("org/model")) == repo.files
    assert hub.file_bytes() == 2
    assert read_tree(old) == MODEL


@pytest.mark.parametrize(
    "place", ["option", "client", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "file"]
)
def test_a_token_is_found_where_huggingface_hub_finds_it(hub, monkeypatch, place):
    hub.add("org/private", MODEL, private=True)
    token = f"{hub.token}\n"
    if place == "file":
        Path(os.environ["HF_HOME"]).mkdir(exist_ok=True)
        Path(os.environ["HF_HOME"], "token").write_text(token)
    elif place.isupper():
        monkeypatch.setenv(place, token)
    with Client(token=token if place == "client" else None) as client:
        job = client.start_prefetch("org/private", token=token if place == "option" else None)
        assert read_tree(job.result()) == MODEL
    assert not [request for request in hub.cdn.requests if "Authorization" in request.headers]


def test_a_calls_token_wins_over_the_clients_and_is_not_kept(hub, tmp_path):
    hub.add("org/gated", MODEL, gated=True)
    with Client(token=hub.outsider_token) as client:
        client.start_prefetch("org/gated", tmp_path / "a", token=hub.token).result()
        with pytest.raises(AccessDeniedError):
            client.start_prefetch("org/gated", tmp_path / "b").result()


def test_a_token_that_is_set_later_is_used(hub, monkeypatch):
    hub.add("org/gated", MODEL, gated=True)
    with pytest.raises(AccessDeniedError):
        sync.prefetch("org/gated")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert read_tree(sync.prefetch("org/gated")) == MODEL


@pytest.mark.parametrize("switch", ["option", "variable"])
def test_the_stored_token_can_be_withheld(hub, repo, monkeypatch, switch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    if switch == "variable":
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    sync.prefetch("org/model", token=False if switch == "option" else None)
    assert not [request for request in hub.requests if "Authorization" in request.headers]


def test_the_hubs_token_goes_to_no_plain_url(hub, server, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    sync.fetch(server.put("/a.bin", b"a"), tmp_path, token=hub.token)
    assert not [request for request in server.requests if "Authorization" in request.headers]


def test_a_download_link_lands_in_to_as_any_url_does(hub, tmp_path):
    repo = hub.add("org/model", {"vae/a.bin": b"a", "b.bin": b"b"})
    a, b = (hub.file_url(repo, path) for path in ("vae/a.bin", "b.bin"))
    for _ in range(2):
        assert sync.prefetch(f"{a}?download=true", tmp_path / "mine.bin") == tmp_path / "mine.bin"
    assert sync.prefetch([a, b], tmp_path) == [tmp_path / "a.bin", tmp_path / "b.bin"]
    assert read_tree(tmp_path) == {"mine.bin": b"a", "a.bin": b"a", "b.bin": b"b"}
