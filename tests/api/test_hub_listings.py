"""Listings that an endpoint cuts short, odd entries, and parts of a large repository."""

import json

import huggingface_hub
import pytest

from aioresilient import Client, sync
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError
from tests.support.data import read_tree
from tests.support.kinds import without
from tests.support.processes import run_cli

FILES = {"README.md": b"#", "a.bin": b"a", "b.json": b"{}", "sub/c.bin": b"c", "sub/x/d.txt": b"d"}
MANY = FILES | {f"{number}.txt": b"%d" % number for number in range(1100)}


def edit_json(change):
    def bend(request, reply):
        if reply.status == 200:
            reply.body = json.dumps(change(json.loads(reply.body))).encode()

    return bend


def top_level(items):
    return [item for item in items if "/" not in item["path"]]


def hide_siblings(hub):
    hub.bend(edit_json(lambda info: {"sha": info["sha"]}), when="/revision/")


def lose_files(hub, fault):
    hub.page_size = 4 if fault == "no-link" else 1000
    bends = {
        "no-link": without("Link"),
        "flat": edit_json(top_level),
        "empty": edit_json(lambda _: []),
    }
    return hub.bend(bends[fault], when="/tree/")


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("siblings", [True, False])
@pytest.mark.parametrize("fault", ["no-link", "flat", "empty"])
def test_a_short_listing_is_refused_and_not_stored(hub, hub_cache, fault, siblings, pinned):
    repo = hub.add("org/model", FILES)
    revision = repo.sha if pinned else None
    if not siblings:
        hide_siblings(hub)
    bend = lose_files(hub, fault)
    with pytest.raises(ManifestError, match=r"is (incomplete|empty).*try another endpoint"):
        sync.prefetch("org/model", revision=revision)
    assert not list(hub_cache.rglob("*.json"))
    bend.remove()
    assert read_tree(sync.prefetch("org/model", revision=revision)) == FILES


def test_a_mirror_that_lists_too_little_is_passed_over(hub, make_hub, tmp_path):
    mirrors = [make_hub(), make_hub()]
    for each in (hub, *mirrors):
        each.add("org/model", FILES)
    lose_files(hub, "flat"), lose_files(mirrors[0], "no-link")
    folder = sync.prefetch("org/model", tmp_path, mirrors=[mirror.url for mirror in mirrors])
    assert read_tree(folder) == FILES


def store_short_listing(hub, hub_cache):
    """As an earlier release did, behind an endpoint that dropped the second page."""
    repo = hub.add("org/model", FILES)
    sync.prefetch("org/model", exclude="b.json")
    path = hub_cache / f"models--org--model/trees/{repo.sha}.json"
    stored = json.loads(path.read_bytes())
    del stored["files"]["b.json"]
    path.write_text(json.dumps(stored))
    return repo


def test_a_stored_listing_that_is_short_is_replaced(hub, hub_cache):
    repo = store_short_listing(hub, hub_cache)
    assert read_tree(sync.prefetch("org/model")) == FILES
    stored = hub_cache / f"models--org--model/trees/{repo.sha}.json"
    assert json.loads(stored.read_bytes())["files"].keys() == FILES.keys()


def test_verify_and_fresh_list_even_a_pinned_commit_again(hub, hub_cache):
    source = f"org/model@{store_short_listing(hub, hub_cache).sha}"
    hide_siblings(hub)
    verified = run_cli("verify", source)
    assert verified.returncode
    assert "b.json" in verified.stdout + verified.stderr
    assert read_tree(sync.prefetch(source, fresh=True)) == FILES


def test_odd_entries_are_left_out_with_a_warning(hub, tmp_path, caplog, monkeypatch):
    hub.add("org/model", FILES | {".aioresilient/records": b"x", "sub/.aioresilient/a": b"x"})
    odd = {"type": "unknown", "path": "module", "oid": "0" * 40}
    hub.bend(edit_json(lambda items: [odd, *items]), when="/tree/")
    assert read_tree(sync.prefetch("org/model", tmp_path)) == FILES
    assert "'module' of org/model is not a file" in caplog.text
    assert "'.aioresilient/records' and 1 more" in caplog.text
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert read_tree(sync.prefetch("org/model", tmp_path)) == FILES


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("path", ["a.bin", "999.txt", "sub/c.bin", "sub", "sub/x"])
@pytest.mark.recent_hub
def test_one_file_or_folder_takes_a_few_requests(hub, hub_cache, monkeypatch, path, mirror):
    hub.add("org/data", MANY)
    hub.page_size, hub.mirror = 10, mirror
    found = sync.prefetch(f"org/data/{path}")
    snapshot = found.parents[path.count("/")]
    wanted = {name: MANY[name] for name in MANY if f"{name}/".startswith(f"{path}/")}
    assert read_tree(snapshot) == wanted
    assert len(hub.matching("/api/models")) <= 2
    hub.reset()
    assert sync.prefetch(f"org/data/{path}") == found
    assert not hub.matching("/api/models")
    hub.reset()
    assert sync.prefetch(f"org/data@{snapshot.name}/{path}") == found
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert sync.prefetch(f"org/data/{path}") == found
    with pytest.raises(NotFoundError, match="not cached"):
        sync.prefetch("org/data")
    assert not hub.requests
    assert not huggingface_hub.scan_cache_dir(hub_cache).warnings


def test_include_lists_only_the_files_and_folders_that_it_names(hub, tmp_path, monkeypatch):
    hub.add("org/data", MANY)
    hub.page_size = 10
    options = {"include": ["README.md", "sub/*.bin"]}
    wanted = {"README.md": b"#", "sub/c.bin": b"c"}
    assert read_tree(sync.prefetch("org/data", tmp_path, **options)) == wanted
    assert len(hub.matching("/api/models")) <= 3
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert read_tree(sync.prefetch("org/data", tmp_path, **options)) == wanted


def test_a_hit_on_one_file_does_not_read_a_large_stored_listing_twice(hub, hub_cache):
    source = f"org/data@{hub.add('org/data', MANY).sha}"
    sync.prefetch(source, include="*.json")
    found = sync.prefetch(f"{source}/b.json")
    for stored in hub_cache.glob("*/trees/*.json"):
        stored.unlink()
    hub.reset()
    assert sync.prefetch(f"{source}/b.json") == found
    assert not hub.requests


def test_parts_of_a_snapshot_never_add_up_to_the_whole_offline(hub, monkeypatch):
    hub.add("org/model", FILES)
    sync.prefetch("org/model/b.json")
    sync.prefetch("org/model", include="*.md")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(NotFoundError, match=r"a\.bin"):
        sync.prefetch("org/model")


def test_one_file_follows_its_branch(hub):
    repo = hub.add("org/model", FILES)
    sync.prefetch("org/model/b.json")
    repo.commit({"b.json": b"[]"})
    assert sync.prefetch("org/model/b.json").read_bytes() == b"[]"


@pytest.mark.parametrize(
    "fault", [{"status": 405}, {"status": 500}, {"drop": True}, {"headers": {"ETag": "1" * 40}}]
)
def test_one_file_needs_no_sound_reply_to_head(hub, fault):
    hub.add("org/model", FILES)
    hub.mirror = True
    hub.bend(**fault, when=lambda request: request.method == "HEAD")
    assert sync.prefetch("org/model/b.json").read_bytes() == b"{}"


def test_the_public_readme_of_a_gated_repository_arrives(hub, tmp_path):
    hub.add("org/model", FILES)
    hub.refuse(401, {"X-Error-Code": "GatedRepo"}, when=lambda r: "README" not in r.path)
    hub.mirror = True
    assert sync.fetch("org/model/README.md", tmp_path).read_bytes() == b"#"
    with pytest.raises(AccessDeniedError, match="is gated"):
        sync.fetch("org/model/a.bin", tmp_path)


def test_masked_digests_matter_only_for_the_files_that_are_asked_for(hub, tmp_path):
    def mask(items):
        return [item | {"lfs": {"oid": "*" * 64}} if "lfs" in item else item for item in items]

    hub.add("org/model", FILES)
    hub.bend(edit_json(mask), when="/tree/")
    assert read_tree(sync.prefetch("org/model", tmp_path, include="README.md")) == {
        "README.md": b"#"
    }
    with pytest.raises(AccessDeniedError, match="is gated"):
        sync.prefetch("org/model", tmp_path)


def test_many_callers_share_one_listing(hub, tmp_path):
    hub.add("org/model", {"a.txt": b"a"})
    with Client() as client:
        hub.bend(delay=0.5, when="/api/models")
        jobs = [client.start_prefetch("org/model", tmp_path / str(n)) for n in range(50)]
        assert [read_tree(job.result()) for job in jobs] == [{"a.txt": b"a"}] * 50
    assert len(hub.matching("/tree/")) == 1
    assert len(hub.matching("/revision/")) < 10


def test_a_shared_listing_survives_its_first_caller_and_keeps_to_its_token(hub, tmp_path):
    hub.add("org/model", FILES, private=True)
    hub.bend(delay=0.3, when="/api/models")
    with Client() as client:
        first, second = (client.start_prefetch("org/model", token=hub.token) for _ in range(2))
        stranger = client.start_prefetch("org/model", token=False, cache_dir=tmp_path)
        first.cancel()
        assert read_tree(second.result()) == FILES
        with pytest.raises(NotFoundError):
            stranger.result()
