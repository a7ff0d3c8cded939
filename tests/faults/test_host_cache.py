"""Half a snapshot is never a hit, and a whole one is served whatever else is wrong."""

import errno
import functools
import os
import shutil
import stat
import struct
import tempfile
import time
from pathlib import Path

import pytest

from aioresilient import sync
from aioresilient._engine.operation import _import_transfer_code
from aioresilient.errors import DiskError, NotFoundError
from tests.support import actor
from tests.support.data import KiB, blob, read_tree, sha256
from tests.support.mounts import make_read_only, with_mounts
from tests.support.processes import run_cli
from tests.support.targets import KINDS, WITH_DIGEST, make_target
from tests.support.waiting import wait_until

FILES = {"a.safetensors": blob(300 * KiB), "b.safetensors": blob(300 * KiB, 1), "x/c.json": b"{}"}


@pytest.fixture
def cache(hub, tmp_path):
    return make_target("cache", hub, tmp_path, FILES)


def blob_of(target, name):
    return target.root.parents[1] / "blobs" / sha256(target.files[name])


HALVES = {
    "link-lost": lambda target: (target.root / "b.safetensors").unlink(),
    "blob-lost": lambda target: blob_of(target, "b.safetensors").unlink(),
    "blob-cut-short": lambda target: os.truncate(blob_of(target, "b.safetensors"), 9),
}


@pytest.mark.parametrize("damage", HALVES)
def test_a_missing_shard_alone_is_restored(damage, cache, hub):
    cache.get()
    HALVES[damage](cache)
    hub.reset()
    cache.get()
    cache.check_done()
    assert cache.moved == (0 if damage == "link-lost" else 300 * KiB)


@pytest.mark.parametrize("damage", ["blob-lost", "blob-cut-short"])
def test_offline_a_missing_shard_is_named(damage, cache, monkeypatch):
    cache.get()
    HALVES[damage](cache)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(NotFoundError, match=r"^'b\.safetensors' of .* not cached"):
        cache.get()


def test_the_command_takes_no_killed_download_for_a_hit(cache):
    actor.leave_partial(cache, 100 * KiB, when="b.safetensors", options={"include": "b*"})
    pinned = ("get", "org/model", "--revision", cache.root.name, "--cache-dir", cache.base)
    done = run_cli(*pinned, env={"HF_HUB_OFFLINE": "1"})
    assert (done.returncode, done.stdout) == (3, "")
    assert "b.safetensors" in done.stderr


def test_half_a_snapshot_is_not_served_while_the_hub_is_down(cache, hub):
    cache.get(include="a*")
    hub.refuse(503)
    report = actor.run(cache, cancel_after=4)
    assert report.cancelled


OUTAGES = {
    "refusing": lambda hub: hub.stop(),
    "silent": lambda hub: hub.bend(delay=600),
    "rate-limited": lambda hub: hub.refuse(429, {"RateLimit": '"api";r=0;t=290'}),
}


def test_a_whole_copy_is_served_within_seconds_while_the_hub_is_down(make_hub, tmp_path):
    children = []
    for kind, outage in [*(("cache", name) for name in OUTAGES), ("new-folder", "refusing")]:
        target = make_target(kind, make_hub(), tmp_path / kind / outage, FILES)
        actor.run(target)
        OUTAGES[outage](target.hub)
        children.append(actor.start(target, cancel_after=14))
    for child in children:
        with child:
            report = child.result()
        assert (report.error, report.cancelled) == (None, False)
        assert any("served from the cache" in line for line in report.warnings)


def test_a_pinned_commit_makes_no_request(cache, hub):
    cache.get()
    hub.reset()
    assert cache.get(revision=cache.root.name) == cache.root
    assert not hub.requests


def stamps(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in paths}


@pytest.mark.parametrize("kind", WITH_DIGEST)
def test_a_hit_writes_nothing_but_the_time_of_last_use(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, FILES)
    target.get()
    before = stamps(tmp_path)
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    target.get()
    changed = {path for path, _ in stamps(tmp_path).items() ^ before.items()}
    assert changed == set(tmp_path.glob("models--*/snapshots/*"))


def read_only(call, base):
    make_read_only(base)
    assert call(sync).exists()


def read_only_and_lacking(call, base):
    make_read_only(base)
    with pytest.raises(DiskError, match="Read-only file system"):
        call(sync)


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_only_disk_serves_what_is_whole(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, FILES)
    target.get()
    with_mounts(read_only, target.call, tmp_path)


@pytest.mark.parametrize("kind", ["cache", "new-folder", "file-no-digest"])
def test_a_read_only_disk_that_lacks_a_file_says_so(kind, hub, tmp_path):
    with_mounts(read_only_and_lacking, make_target(kind, hub, tmp_path, FILES).call, tmp_path)


def test_a_read_only_cache_serves_a_commit_that_its_ref_has_not_reached(cache, hub):
    cache.get(revision=cache.root.name)
    with_mounts(read_only, cache.call, cache.base)


def test_refs_and_links_are_never_seen_half_made(cache, hub):
    repo = hub.repos["model", "org/model"]
    commits = [repo.sha, repo.commit({"x/c.json": b"[]"})]
    cache.get()
    ref, reads = cache.root.parents[1] / "refs" / "main", 0
    for commit in commits * 3:
        repo.refs["main"] = commit
        with actor.start(cache) as one, actor.start(cache) as other:
            while not (one.ended and other.ended):
                snapshot = cache.root.with_name(ref.read_text())
                assert snapshot.name in commits
                assert read_tree(snapshot).keys() == FILES.keys()
                reads += 1
            assert (one.result().error, other.result().error) == (None, None)
        assert ref.read_text() == commit
    assert reads


def created(folder):
    return [path for path in folder.rglob("*") if not path.is_symlink()]


@pytest.mark.parametrize("umask", [0o002, 0o027])
@pytest.mark.parametrize("kind", ["cache", "new-folder", "file-no-digest"])
def test_the_umask_holds_for_all_that_is_created(kind, umask, hub, tmp_path):
    def modes():
        return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in created(tmp_path)}

    target = make_target(kind, hub, tmp_path, {"a.safetensors": FILES["a.safetensors"]})
    expected = {(True, 0o777 & ~umask), (False, 0o666 & ~umask)}
    with actor.midway(target, 100 * KiB, before=functools.partial(os.umask, umask)) as child:
        assert modes() == expected
        target.unbend()
        assert child.result().error is None
    assert modes() == expected


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Linux's ACLs")
@pytest.mark.parametrize("kind", ["cache", "new-folder"])
def test_a_default_acl_holds_for_all_that_is_created(kind, hub, tmp_path):
    owner, group, teammates, mask, others, nobody = 1, 4, 8, 16, 32, 0xFFFFFFFF
    rules = [(owner, 7, nobody), (group, 5, nobody), (teammates, 7, os.getegid())]
    rules += [(mask, 7, nobody), (others, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *rule) for rule in rules)
    try:
        os.setxattr(tmp_path, "system.posix_acl_default", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    target = make_target(kind, hub, tmp_path, FILES)
    assert actor.run(target, before=functools.partial(os.umask, 0o077)).error is None
    assert {path.stat().st_mode & 0o667 for path in created(tmp_path)} == {0o660}


def become_a_teammate():
    _import_transfer_code()  # The checkout may be in a folder that only its owner can read.
    os.setgid(4242)
    os.setuid(4242)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_a_teammate_finishes_what_another_began(umask, hub):
    with tempfile.TemporaryDirectory() as base:
        target = make_target("cache", hub, base, {"a.safetensors": FILES["a.safetensors"]})
        actor.leave_partial(target, 100 * KiB, before=functools.partial(os.umask, umask))
        actor.age(target)
        for path in [Path(base), *created(Path(base))]:
            os.chown(path, 0, 4242)
            if path.is_dir():
                path.chmod(0o2775)
        assert actor.run(target, before=become_a_teammate).error is None
        target.check_done()
        assert target.moved == target.size - (0 if umask == 0o077 else 100 * KiB)


def test_the_cache_may_be_relative_or_behind_a_link(cache, tmp_path, monkeypatch):
    (tmp_path / "real" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/deep")
    monkeypatch.chdir(tmp_path)
    snapshot = sync.prefetch("org/model", cache_dir="link/cache")
    monkeypatch.chdir("/")
    assert read_tree(snapshot) == FILES


def refuse_links():
    def refuse(*args):
        raise OSError(errno.EPERM, "Operation not permitted")

    os.symlink = os.link = refuse


def test_without_links_the_cache_holds_each_file_once(cache, hub):
    assert actor.run(cache, before=refuse_links).error is None
    cache.check_done()
    assert not any(path.is_symlink() for path in cache.root.rglob("*"))
    assert not list(blob_of(cache, "a.safetensors").parent.iterdir())
    hub.reset()
    assert actor.run(cache, before=refuse_links).error is None
    assert cache.moved == 0


def test_without_links_a_new_folder_still_leaves_out_what_was_staged_for_others(hub, tmp_path):
    target = make_target("new-folder", hub, tmp_path, FILES)
    with actor.midway(target, 100 * KiB, when="b.safetensors", options={"exclude": "a*"}):
        wait_until(lambda: list(tmp_path.glob(".model.*/x/c.json")))
    assert actor.run(target, before=refuse_links, options={"include": "a*"}).error is None
    assert list(target.found()) == ["a.safetensors"]


def test_blobs_may_be_links_into_a_shared_store(cache, hub):
    cache.get()
    store = cache.base / "blobs"
    store.mkdir()
    for name in ("a.safetensors", "b.safetensors"):
        blob_of(cache, name).rename(store / name)
        blob_of(cache, name).symlink_to(f"../../blobs/{name}")
    (store / "b.safetensors").unlink()
    shutil.rmtree(cache.root)
    hub.reset()
    cache.get()
    cache.check_done()
    assert {request.path.rpartition("/")[2] for request in hub.file_requests()} == {"b.safetensors"}
    assert read_tree(store) == {"a.safetensors": FILES["a.safetensors"]}
