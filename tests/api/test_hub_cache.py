"""The cache is huggingface_hub's own: each of the two takes what the other has left."""

import huggingface_hub
import pytest

from aioresilient import start_prefetch, sync
from aioresilient.errors import NotFoundError
from tests.support.data import read_tree
from tests.support.models import MODEL, WEIGHTS
from tests.support.waiting import wait_until


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


def theirs(hub, **options):
    api = huggingface_hub.HfApi(endpoint=hub.url)
    return api.snapshot_download("org/model", **options)


@pytest.mark.recent_hub
def test_huggingface_hub_takes_what_we_fetched(hub, repo, hub_cache):
    folder = sync.prefetch("org/model")
    hub.reset()
    assert theirs(hub, local_files_only=True) == theirs(hub) == str(folder)
    assert not hub.file_requests()
    scan = huggingface_hub.scan_cache_dir(hub_cache)
    assert not scan.warnings
    assert [(found.nb_files, set(found.refs)) for found in scan.repos] == [(4, {"main"})]


def test_we_take_what_huggingface_hub_fetched(hub, repo, monkeypatch):
    folder = theirs(hub)
    hub.reset()
    assert str(sync.prefetch("org/model")) == folder
    assert not hub.file_requests()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert str(sync.prefetch("org/model")) == folder


def test_each_completes_what_the_other_began(hub, repo):
    sync.prefetch("org/model", include="config.json")
    theirs(hub, allow_patterns=["config.json", "tokenizer.json"])
    assert read_tree(sync.prefetch("org/model")) == MODEL
    assert hub.file_bytes() == sum(map(len, MODEL.values()))


def test_a_local_dir_is_shared_both_ways(hub, repo, tmp_path):
    theirs(hub, local_dir=tmp_path / "theirs")
    sync.prefetch("org/model", tmp_path / "ours")
    hub.reset()
    sync.prefetch("org/model", tmp_path / "theirs")
    theirs(hub, local_dir=tmp_path / "ours")
    assert not hub.file_requests(WEIGHTS)
    assert read_tree(tmp_path / "theirs") == read_tree(tmp_path / "ours") == MODEL


def test_it_waits_for_huggingface_hubs_lock_and_takes_the_blob_that_appears(hub, repo, hub_cache):
    etag = repo.etag(WEIGHTS)
    lock = hub_cache / f".locks/models--org--model/{etag}.lock"
    lock.parent.mkdir(parents=True)
    with huggingface_hub.utils.WeakFileLock(lock):
        job = start_prefetch("org/model")
        wait_until(lambda: job.progress.files_done == 3 and job.progress.waiting)
        (hub_cache / "models--org--model/blobs" / etag).write_bytes(MODEL[WEIGHTS])
    assert read_tree(job.result()) == MODEL
    assert not hub.file_requests(WEIGHTS)


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
    ],
)
def test_the_cache_variables_are_followed(repo, monkeypatch, tmp_path, variable, below):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, "~/chosen")
    assert sync.prefetch("org/model").parents[2] == tmp_path / "chosen" / below


def test_cache_dir_wins_over_them(repo, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", "unused")
    assert sync.prefetch("org/model", cache_dir="mine").parents[2] == tmp_path / "mine"


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_it_serves_what_is_whole_and_names_what_is_not(hub, repo, monkeypatch, variable):
    folder = sync.prefetch("org/model", include="*.json")
    hub.reset()
    monkeypatch.setenv(variable, "yes")
    assert sync.prefetch("org/model", include="*.json") == folder
    with pytest.raises(NotFoundError, match=WEIGHTS):
        sync.prefetch("org/model")
    with pytest.raises(NotFoundError, match=r"(?i)offline"):
        sync.prefetch("org/other")
    assert not hub.requests


def test_a_folder_is_filled_from_the_cache_even_offline(hub, repo, monkeypatch, tmp_path):
    sync.prefetch("org/model")
    hub.reset()
    assert read_tree(sync.prefetch("org/model", tmp_path / "online")) == MODEL
    assert not hub.file_requests()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert read_tree(sync.prefetch("org/model", tmp_path / "offline")) == MODEL


@pytest.mark.real_hub
def test_a_real_model_arrives_and_huggingface_hub_accepts_it(hub_cache):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    folder = sync.prefetch(model, weights="safetensors")
    assert (folder / WEIGHTS).stat().st_size > 80e6
    assert not (folder / "pytorch_model.bin").exists()
    names = list(read_tree(folder))
    offline = huggingface_hub.snapshot_download(model, allow_patterns=names, local_files_only=True)
    assert offline == str(folder)
    assert not huggingface_hub.scan_cache_dir(hub_cache).warnings
