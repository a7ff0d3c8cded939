"""What worked in the cache before a call works after it, and a repair mends every copy."""

import os
import stat
from pathlib import Path

import huggingface_hub
import pytest

from aioresilient import start_prefetch, sync
from aioresilient._cli.app import run_command
from aioresilient.errors import NotFoundError
from tests.support.data import KiB, blob, read_tree
from tests.support.models import held
from tests.support.waiting import wait_until

WEIGHTS = "model.safetensors"
USED = {"config.json": b"{}", WEIGHTS: blob(300 * KiB)}
FILES = USED | {"README.md": b"read me", "pytorch_model.bin": blob(300 * KiB, 1)}


@pytest.fixture
def repo(hub):
    return hub.add("org/model", FILES)


def fill_file_by_file(hub):
    for name in USED:
        huggingface_hub.hf_hub_download("org/model", name, endpoint=hub.url)


def offline_snapshot():
    return read_tree(huggingface_hub.snapshot_download("org/model", local_files_only=True))


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("org/model/config.json", {}),
        ("org/model/README.md", {}),
        ("org/model", {"weights": "safetensors"}),
    ],
)
def test_a_snapshot_without_a_listing_still_loads_offline(hub, repo, monkeypatch, source, options):
    fill_file_by_file(hub)
    sync.prefetch(source, **options)
    assert offline_snapshot().items() >= USED.items()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert read_tree(sync.prefetch("org/model")).items() >= USED.items()


def test_it_gets_a_listing_once_it_is_whole_and_half_of_it_is_no_hit(hub, repo, monkeypatch):
    fill_file_by_file(hub)
    with held(hub.cdn), start_prefetch("org/model") as job:
        wait_until(lambda: job.progress.files_done == 3)
    assert offline_snapshot().items() >= USED.items()
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        with pytest.raises(NotFoundError, match="pytorch_model"):
            sync.prefetch("org/model")
    cached = sync.prefetch("org/model").parents[1]
    assert os.listdir(cached / "trees") == [f"{repo.sha}.json"]
    assert not (cached / ".aioresilient").exists()


@pytest.mark.parametrize("changes", [{"config.json": b"[]"}, {WEIGHTS: b"new"}])
@pytest.mark.parametrize("whole", [True, False])
def test_one_file_of_a_new_commit_leaves_a_model_that_loads_offline(hub, repo, changes, whole):
    sync.prefetch("org/model") if whole else fill_file_by_file(hub)
    repo.commit(changes)
    config = sync.prefetch("org/model/config.json").read_bytes()
    assert config == repo.files["config.json"]
    assert offline_snapshot() == (FILES if whole else USED) | {"config.json": config}


def test_files_that_offline_programs_lose_are_named(repo, caplog):
    sync.prefetch("org/model")
    commit = repo.commit({"config.json": b"[]", WEIGHTS: b"new"})
    config = sync.prefetch("org/model/config.json")
    assert (config.parents[2] / "refs/main").read_text() == commit
    assert f"no longer find '{WEIGHTS}';" in caplog.text


@pytest.fixture
def shared(repo, hub_cache):
    """The weights, moved into huggingface_hub's shared store, and corrupt there."""
    own = (sync.prefetch("org/model") / WEIGHTS).resolve()
    shared = hub_cache / "blobs/ab" / ("ab" * 32)
    shared.parent.mkdir(parents=True)
    shared.write_bytes(FILES[WEIGHTS][::-1])
    shared.chmod(0o444)
    Path(f"{shared}.refs").write_text(f"{own.relative_to(hub_cache)}\n")
    own.unlink()
    own.symlink_to(os.path.relpath(shared, own.parent))
    return shared


@pytest.mark.parametrize("command", ["verify org/model --repair", "get org/model --force-download"])
def test_a_repair_mends_the_shared_store(shared, command):
    assert run_command(command.split()) == 0
    assert shared.read_bytes() == FILES[WEIGHTS]
    assert stat.S_IMODE(shared.stat().st_mode) == 0o444
    assert (sync.prefetch("org/model") / WEIGHTS).resolve() == shared


def test_a_link_to_another_repositorys_file_is_replaced_and_not_written_through(shared):
    with open(f"{shared}.refs", "a") as refs:
        refs.write(f"models--org--other/blobs/{'cd' * 32}\n")
    assert run_command(["verify", "org/model", "--repair"]) == 0
    assert shared.read_bytes() == FILES[WEIGHTS][::-1]
    assert read_tree(sync.prefetch("org/model")) == FILES


def test_a_repair_without_links_mends_the_blob_too(repo, monkeypatch):
    own = (sync.prefetch("org/model") / WEIGHTS).resolve()
    own.write_bytes(FILES[WEIGHTS][::-1])
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    assert run_command(["verify", "org/model", "--repair"]) == 0
    assert own.read_bytes() == FILES[WEIGHTS]
