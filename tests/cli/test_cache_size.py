"""`ls`, and `clean` with a limit, on caches that both tools fill and read."""

import contextlib
import itertools
import json
import os
import shutil
import time

import pytest
from huggingface_hub import scan_cache_dir, snapshot_download

from aioresilient import sync
from aioresilient._cli.app import run_command
from aioresilient._store import eviction
from aioresilient._store.cache_contents import read_cache
from aioresilient._store.eviction_plan import Kept, plan_eviction
from aioresilient._store.lock import FileLock
from tests.support import actor
from tests.support.data import KiB, MiB, blob, sha256
from tests.support.targets import make_target

DAY = 86400
SIZE = 100_000
COMMON = b"c" * SIZE


@pytest.fixture
def command(capfd):
    """Gives the exit status, and the JSON events by their kind."""

    def command(*arguments):
        capfd.readouterr()
        status, events = run_command([*map(str, arguments), "--json"]), {}
        for event in map(json.loads, capfd.readouterr().out.splitlines()):
            events.setdefault(event.get("event"), []).append(event)
        return status, events

    return command


def used(snapshot, days_ago):
    moment = (time.time() - days_ago * DAY,) * 2
    for path in (*snapshot.rglob("*"), snapshot):
        os.utime(path, moment)
    return snapshot


@pytest.fixture
def cached(hub):
    """Three snapshots, the oldest first. The first and the last share a blob."""
    repo = hub.add("org/a", {"common.bin": COMMON, "sub/w.bin": b"1" * SIZE})
    repo.refs["v1"] = repo.sha
    old = sync.prefetch("org/a", revision="v1")
    hub.add("org/b", {"w.bin": b"2" * SIZE}, type="dataset")
    other = sync.prefetch("datasets/org/b")
    repo.commit({"sub/w.bin": b"3" * SIZE})
    return used(old, 40), used(other, 20), used(sync.prefetch("org/a"), 1)


def left(snapshots):
    return [snapshot.exists() for snapshot in snapshots]


def everything_in(folder):
    return sorted(folder.rglob("*"))


def accepted_by_hub(cache):
    found = scan_cache_dir(cache)
    assert not found.warnings
    return {revision.commit_hash for repo in found.repos for revision in repo.revisions}


def lock_file(capfd, path, *source):
    capfd.readouterr()
    assert run_command(["lock", *source]) == 0
    path.write_text(capfd.readouterr().out)
    return path


def test_ls_lists_revisions_by_last_use_and_counts_a_shared_blob_once(cached, command, capfd):
    stopped = cached[1].parents[1] / "blobs" / "abc.1234.incomplete"
    stopped.write_bytes(b"x" * 7)
    os.utime(stopped, (0, 0))

    status, events = command("ls")

    assert status == 0
    assert [(e["repo"], e["commit"], e["refs"], e["size"]) for e in events["revision"]] == [
        ("org/a", cached[0].name, ["v1"], 2 * SIZE),
        ("datasets/org/b", cached[1].name, ["main"], SIZE),
        ("org/a", cached[2].name, ["main"], 2 * SIZE),
    ]
    assert [(e["size"], e["in_use"]) for e in events["partial"]] == [(7, False)]
    assert events["summary"][0]["size"] == 4 * SIZE + 7
    assert run_command(["ls"]) == 0
    row = capfd.readouterr().out.splitlines()[1]
    assert " ".join(row.split()) == f"org/a {cached[0].name[:12]} 200.0 kB 2 40 days ago v1"


def test_ls_of_no_cache_makes_none(command, hub_cache):
    status, events = command("ls")
    assert (status, list(events), hub_cache.exists()) == (0, ["summary"], False)


@pytest.mark.parametrize(
    ("options", "stay", "size"),
    [
        ("", [True, True, True], None),
        ("--max-size 400k", [True, True, True], 4),
        ("--max-size 399k", [False, True, True], 3),
        ("--max-size 399000B", [False, True, True], 3),
        ("--max-size 250KB", [False, False, True], 2),
        ("--max-size 0", [False, False, False], 0),
        ("--older-than 30d", [False, True, True], 3),
        ("--older-than 2w --max-size 1G", [False, False, True], 2),
    ],
)
@pytest.mark.recent_hub
def test_the_least_recently_used_go_as_a_dry_run_says(
    options, stay, size, cached, command, hub_cache
):
    before = everything_in(hub_cache)
    _, predicted = command("clean", *options.split(), "--dry-run")
    assert everything_in(hub_cache) == before

    status, events = command("clean", *options.split())

    assert (status, left(cached)) == (0, stay)
    assert predicted.get("evicted") == events.get("evicted")
    assert predicted["cleaned"] == [{**events["cleaned"][0], "dry_run": True}]
    assert accepted_by_hub(hub_cache) == {s.name for s in cached if s.exists()}
    assert len(list(hub_cache.glob("*--*"))) == stay[1] + stay[2]
    if size is not None:
        [cleaned] = events["cleaned"]
        assert (cleaned["size"], cleaned["bytes_freed"]) == (size * SIZE, (4 - size) * SIZE)
        assert sum(path.stat().st_size for path in hub_cache.glob("*/blobs/*")) == size * SIZE


def test_a_hit_counts_as_use_without_access_times(cached, command, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    sync.prefetch("org/a", revision="v1")
    assert (cached[0] / "sub/w.bin").stat().st_atime < time.time() - DAY
    command("clean", "--older-than", "10d")
    assert left(cached) == [True, False, True]


def test_a_read_by_another_program_counts_where_the_mount_records_it(cached, command):
    os.utime(cached[1] / "w.bin", (time.time(), 0))
    command("clean", "--older-than", "10d")
    assert left(cached) == [False, True, True]


def test_a_kept_revision_stays_whole_above_the_limit(cached, command, capfd, tmp_path):
    lock = lock_file(capfd, tmp_path / "a.lock", "org/a", "--revision", "v1", "--include", "sub/*")

    status, events = command("clean", "--max-size", "1k", "--keep", lock)

    assert (status, left(cached)) == (0, [True, False, False])
    assert "still holds 200.0 kB" in events["warning"][0]["message"]
    assert snapshot_download("org/a", revision="v1", local_files_only=True) == str(cached[0])
    assert (cached[0] / "common.bin").read_bytes() == COMMON


@pytest.mark.parametrize(
    "options",
    [
        "--max-size big",
        "--max-size 500",
        "--max-size 0.5",
        "--older-than 30",
        "--older-than 6M",
        "--max-size 0 --keep missing.lock",
        "s3://bucket/run/ --dry-run",
    ],
)
def test_bad_input_removes_nothing(options, cached, command):
    assert (command("clean", *options.split())[0], left(cached)) == (2, [True] * 3)


@pytest.mark.parametrize("arguments", [["ls"], ["clean", "--max-size", "0"]])
def test_an_hf_home_does_not_pass_for_an_empty_cache(arguments, cached, command, hub_cache):
    _, events = command(*arguments, "--cache-dir", hub_cache.parent)
    assert events["warning"][0]["message"].endswith(f"give {hub_cache}")


def test_a_second_lock_after_one_keep_is_refused(cached, command, capfd, tmp_path):
    locks = [lock_file(capfd, tmp_path / name, "org/a") for name in "ab"]
    status, events = command("clean", "--max-size", "0", "--keep", *locks)
    assert (status, left(cached)) == (2, [True] * 3)
    assert "write --keep before each" in events["error"][0]["message"]


@pytest.mark.parametrize("remover", ["clean", "another tool"])
def test_nothing_of_a_commit_outlasts_its_snapshot(remover, hub, command, hub_cache):
    repo = hub.add("org/a", {"sub/w.bin": COMMON, "name": "a"})
    old = sync.prefetch("org/a/sub").parent
    sync.prefetch("org/a")
    folder, starting = old.parents[1], "f" * 40
    for path in (f".no_exist/{old.name}/absent", f".aioresilient/{old.name}.tree"):
        (folder / path).parent.mkdir(parents=True)
        (folder / path).touch()
    repo.commit({"more": "b"})
    new = sync.prefetch("org/a")
    assert len(list(folder.rglob(f"{old.name}*"))) == 5
    used(old, 40)
    if remover != "clean":
        shutil.rmtree(old)
        used(folder, 1)
    (folder / f"trees/{starting}.json").touch()  # A download writes it before its first file.

    assert command("clean", "--older-than", "30d")[0] == 0

    assert not list(hub_cache.rglob(f"{old.name}*"))
    assert {path.stem for path in folder.glob("trees/*")} == {new.name, starting}


def test_the_partial_file_of_a_kept_lock_stays(hub, command, capfd, tmp_path):
    target = make_target("cache", hub, tmp_path, {"model.safetensors": blob(MiB)})
    actor.leave_partial(target, 300 * KiB)
    [(_, name)] = hub.repos
    lock = lock_file(capfd, tmp_path / "m.lock", name)

    command("clean", target.base, "--max-size", "0", "--keep", lock)
    assert command("clean", target.base, "--dry-run")[1]["cleaned"][0]["files"] == 1
    assert target.partials()
    command("clean", target.base, "--max-size", "0")
    assert not target.partials()


@pytest.mark.parametrize("locks", ["real", "none"])
def test_a_running_download_is_left_alone(locks, hub, command, tmp_path):
    target = make_target("cache", hub, tmp_path, {"model.safetensors": blob(MiB), "a.json": b"{}"})
    with actor.midway(target, 300 * KiB, locks=locks) as child:
        _, events = command("clean", target.base, "--max-size", "0")
        target.unbend()
        assert child.result().error is None
    assert "evicted" not in events
    assert target.moved == target.size


def test_a_repository_whose_lock_huggingface_hub_holds_is_left_alone(cached, command, hub_cache):
    lock = FileLock(hub_cache / ".locks/models--org--a/new.lock")
    assert lock.try_acquire()
    command("clean", "--max-size", "0")
    lock.release()
    assert left(cached) == [True, False, True]


def test_what_comes_into_use_after_the_plan_stays(cached, hub_cache, monkeypatch):
    contents = read_cache(hub_cache)
    plan = plan_eviction(contents, Kept(), max_size=0, used_before=None)
    sync.prefetch("datasets/org/b")
    late, move = cached[0].with_name("f" * 40) / "common.bin", eviction._move

    def link_as_the_blob_goes(path, target):
        if path.endswith(sha256(COMMON)):
            late.parent.mkdir()
            late.symlink_to(f"../../blobs/{sha256(COMMON)}")
        move(path, target)

    monkeypatch.setattr(eviction, "_move", link_as_the_blob_goes)
    eviction.evict(contents, plan)

    assert left(cached) == [False, True, False]
    assert late.read_bytes() == COMMON


def share(cache, content, name):
    """Move the blobs that have this content into the shared store, as huggingface_hub does."""
    store = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    for path in cache.glob(f"*--*/blobs/{sha256(content)}"):
        assert store.publish_blob_to_shared_store(
            blob_path=str(path), xet_hash=name, cache_dir=cache, expected_size=len(content)
        )
    return store.shared_blob_path(cache, name)


def test_a_blob_of_the_shared_store_goes_with_its_last_user(hub, command, hub_cache):
    for name in ("org/a", "org/b"):
        hub.add(name, {"w.bin": COMMON, "name": name})
    first, second = sync.prefetch("org/a"), sync.prefetch("org/b")
    shared = share(hub_cache, COMMON, "ab" * 32)
    used(first, 9), used(second, 5)
    assert command("ls")[1]["summary"][0]["size"] == SIZE + 10

    assert command("clean", "--older-than", "1w")[1]["cleaned"][0]["bytes_freed"] == 5
    assert (first.exists(), (second / "w.bin").read_bytes()) == (False, COMMON)
    assert command("clean", "--max-size", "0")[1]["cleaned"][0]["bytes_freed"] == SIZE + 5
    assert not shared.exists()
    assert accepted_by_hub(hub_cache) == set()


def test_snapshots_without_links_count_and_go(hub, command, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    hub.add("org/a", {"w.bin": COMMON})
    snapshot = sync.prefetch("org/a")
    assert command("clean", "--max-size", "99k")[1]["cleaned"][0]["bytes_freed"] == SIZE
    assert not snapshot.exists()


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_leaves_a_valid_cache_and_the_next_run_finishes(
    cached, command, hub_cache, tmp_path, monkeypatch
):
    share(hub_cache, b"2" * SIZE, "cd" * 32)
    used(cached[1], 20)
    files = {snapshot.name: len(everything_in(snapshot)) for snapshot in cached}
    for steps in itertools.count():
        cache = shutil.copytree(hub_cache, tmp_path / str(steps), symlinks=True)
        for snapshot, days in zip(cached, (40, 20, 1), strict=True):
            used(cache / snapshot.relative_to(hub_cache), days)
            used(cache / snapshot.parents[1].name / "trees", days)
        taken = itertools.count()

        def mortal(function, taken=taken, steps=steps):
            def step(*args, **options):
                if next(taken) >= steps:
                    raise Killed
                return function(*args, **options)

            return step

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            command("clean", cache, "--max-size", "200k")
        assert cached[2].name in accepted_by_hub(cache)
        assert all(len(everything_in(s)) == files[s.name] for s in cache.glob("*/snapshots/*"))
        command("clean", cache, "--max-size", "200k")
        data = [p for p in cache.rglob("*") if not p.is_symlink() and p.stat().st_size == SIZE]
        assert len(data) == 2
        assert [path.stem for path in cache.glob("*/trees/*")] == [cached[2].name]
        if next(taken) <= steps:
            break
    assert steps > 10


def test_the_revision_that_keeps_the_ref_counts_as_used(command, hub, monkeypatch):
    repo = hub.add("org/model", {"config.json": b"{}", "README.md": b"a", "model.bin": COMMON})
    used(sync.prefetch("org/model", exclude="README.md"), days_ago=40)
    repo.commit({"README.md": b"b"})
    sync.prefetch("org/model", include="config.json")
    assert command("clean", "--older-than", "30d")[0] == 0
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (sync.prefetch("org/model", include="config.json") / "config.json").read_bytes() == b"{}"


def test_a_read_of_a_blob_that_revisions_share_counts_for_the_latest(command, hub):
    repo = hub.add("org/model", {"README.md": b"a", "model.bin": COMMON})
    old = sync.prefetch("org/model")
    repo.commit({"README.md": b"b"})
    main = sync.prefetch("org/model")
    used(old, days_ago=50)
    used(main, days_ago=40)
    os.utime(main / "model.bin", (time.time(), time.time() - 40 * DAY))
    assert command("clean", "--older-than", "30d")[0] == 0
    assert (old.exists(), (main / "model.bin").read_bytes()) == (False, COMMON)
