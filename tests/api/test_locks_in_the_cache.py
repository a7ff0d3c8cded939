"""A lock file fills the Hugging Face cache."""

import json
from pathlib import Path

import huggingface_hub
import pytest

from aioresilient import Manifest, errors, sync
from tests.support.data import read_tree
from tests.support.local_nodes import LocalNodes
from tests.support.locks import lock_of
from tests.support.models import MODEL, WEIGHTS, write_tree
from tests.support.processes import run_cli

pytestmark = pytest.mark.one_loop


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


def refs(cache):
    folder = cache / "models--org--model" / "refs"
    return (
        {name: data.decode() for name, data in read_tree(folder).items()} if folder.exists() else {}
    )


def without_ref(lock):
    """As the first release wrote it."""
    return Manifest.from_json(lock.to_json().replace(f"/#ref={lock.ref}", ""))


@pytest.mark.recent_hub
def test_it_needs_no_hub_and_huggingface_hub_finds_it_by_name(hub, repo, hub_cache, tmp_path):
    lock = lock_of("org/model")
    hub.stop()
    hub.cdn.stop()

    folder = sync.prefetch(lock, to_cache=True, mirrors=write_tree(tmp_path, MODEL))

    assert read_tree(folder) == MODEL
    assert huggingface_hub.snapshot_download("org/model", local_files_only=True) == str(folder)
    scan = huggingface_hub.scan_cache_dir(hub_cache)
    [revision] = next(iter(scan.repos)).revisions
    assert (revision.commit_hash, revision.refs, scan.warnings) == (repo.sha, {"main"}, [])


@pytest.mark.parametrize("ref", ["v1", "release/1", "refs/pr/1"])
def test_the_ref_is_the_one_that_it_was_made_from(repo, hub_cache, ref):
    commit = repo.commit({"config.json": "{}"}, branch=ref)

    sync.prefetch(lock_of("org/model", revision=ref), to_cache=True)

    assert refs(hub_cache) == {ref: commit}


def test_a_lock_of_a_commit_writes_a_ref_only_if_one_is_named(repo, hub_cache, caplog):
    lock = lock_of("org/model", revision=repo.sha)

    sync.prefetch(lock, to_cache=True)
    assert refs(hub_cache) == {}
    sync.prefetch(lock, to_cache=True, revision="main")
    assert (refs(hub_cache), caplog.messages) == ({"main": repo.sha}, [])


def test_the_ref_follows_the_lock_though_its_files_are_the_same(repo, hub_cache):
    sync.prefetch("org/model")
    repo.commit({"config.json": "{}"})

    sync.prefetch(lock_of("org/model", include=WEIGHTS), to_cache=True)

    assert refs(hub_cache) == {"main": repo.sha}


def test_a_lock_without_a_ref_makes_main_but_moves_it_only_when_told(repo, hub_cache, caplog):
    first = repo.sha
    sync.prefetch(without_ref(lock_of("org/model")), to_cache=True)
    repo.commit({"config.json": "{}"})
    newer = without_ref(lock_of("org/model"))

    sync.prefetch(newer, to_cache=True)
    assert refs(hub_cache) == {"main": first}
    assert "main stays at" in caplog.text
    sync.prefetch(newer, to_cache=True, revision="main")
    assert refs(hub_cache) == {"main": repo.sha}


def test_two_locks_do_not_race_for_one_ref(repo, hub_cache):
    first = repo.refs["v1"] = repo.sha
    old, tagged = lock_of("org/model"), lock_of("org/model", revision="v1")
    repo.commit({"config.json": "{}"})
    new = lock_of("org/model")

    for locks, revision in [([old, new], None), ([tagged, new], "main")]:
        with pytest.raises(errors.ManifestError, match="main of org/model at different commits"):
            sync.prefetch(locks, to_cache=True, revision=revision)
    sync.prefetch([tagged, new], to_cache=True)

    assert refs(hub_cache) == {"v1": first, "main": repo.sha}


def test_a_hit_fails_if_its_ref_cannot_be_written(repo):
    lock = lock_of("org/model")
    sync.prefetch(lock, to_cache=True, revision="release/1")

    with pytest.raises(errors.DiskError):
        sync.prefetch(lock, to_cache=True, revision="release")


def test_verify_tells_if_programs_would_load_another_commit(repo, tmp_path):
    (tmp_path / "m.lock").write_text(lock_of("org/model").to_json())
    options = ("--manifest", tmp_path / "m.lock", "--to-cache", "-q")
    sync.prefetch("org/model")
    assert run_cli("verify", *options).stderr == ""
    repo.commit({"config.json": "{}"})
    sync.prefetch("org/model")

    assert f"programs find {repo.sha[:12]} as main" in run_cli("verify", *options).stderr


def test_the_json_has_no_new_field_and_the_source_keeps_its_form(repo):
    lock = lock_of("hf://org/model/pooling")

    assert (lock.source, lock.ref) == (f"hf://org/model@{repo.sha}/pooling", "main")
    assert list(json.loads(lock.to_json())) == ["format_version", "name", "source", "base", "files"]
    assert lock_of(lock, include="*.json").ref == "main"


def test_a_lock_of_some_files_is_not_taken_for_the_listing(repo, hub_cache):
    sync.prefetch(lock_of("org/model", include="*.json"), to_cache=True)

    assert not list(hub_cache.glob("*/trees/*"))
    assert read_tree(sync.prefetch(f"org/model@{repo.sha}")) == MODEL


def test_a_cache_dir_implies_it_and_verify_follows(repo, tmp_path):
    (tmp_path / "m.lock").write_text(lock_of("org/model").to_json())
    options = ("--manifest", "m.lock", "--cache-dir", "cache", "-q")

    done = run_cli("get", *options, cwd=tmp_path)
    snapshot = Path(done.stdout.strip())
    assert (snapshot.parents[2], done.stderr) == (tmp_path / "cache", "")
    (snapshot / "config.json").write_bytes(MODEL["config.json"].upper())

    assert run_cli("verify", *options, cwd=tmp_path).returncode == 5
    assert run_cli("verify", *options, "--repair", cwd=tmp_path).returncode == 0
    assert read_tree(snapshot) == MODEL


async def test_it_fills_the_cache_of_every_node(repo, tmp_path, caplog):
    mirror = write_tree(tmp_path / "mirror", MODEL)
    options = {"cache_dir": tmp_path / "{node_id}", "mirrors": mirror, "prefer_mirrors": True}

    await LocalNodes("a", "b").prefetch(lock_of("org/model"), None, **options)

    assert refs(tmp_path / "a") == refs(tmp_path / "b") == {"main": repo.sha}
    assert caplog.messages == []


def test_what_cannot_go_into_the_cache_is_refused(repo, server, hub_cache):
    lock = lock_of("org/model")
    bare = {"source": lock.source, "files": [{"path": "a", "url": server.put("/a", b"a")}]}

    for source, options, says in [
        (lock, {"to": "out"}, "cannot be combined with to"),
        (server.url, {}, "takes only a repository"),
        (Manifest.from_json(json.dumps(bare)), {}, "'a' has none"),
        (lock, {"revision": "0" * 40}, "is of commit"),
    ]:
        with pytest.raises(errors.ManifestError, match=says):
            sync.prefetch(source, to_cache=True, **options)
    assert not hub_cache.exists()
