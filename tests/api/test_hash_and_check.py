"""Own models can be pinned, and a lock can be checked against its source."""

import hashlib
import json

import pytest

from aioresilient import Client, errors, sync
from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.locks import lock_of
from tests.support.models import MODEL, WEIGHTS, write_tree
from tests.support.processes import run_cli

pytestmark = pytest.mark.one_loop


@pytest.fixture
async def check():
    async with Client() as client:
        yield client.check


def digests(lock):
    return {entry.path: (entry.size, str(entry.digest), entry.version) for entry in lock.files}


def expected(files):
    return {path: (len(data), f"sha256:{sha256(data)}", None) for path, data in files.items()}


def test_a_folder_is_hashed_and_nothing_is_written(tmp_path):
    files = {**MODEL, "empty": b"", "twin.bin": MODEL[WEIGHTS]}

    lock = lock_of(write_tree(tmp_path, files), hash=True)

    assert (digests(lock), read_tree(tmp_path)) == (expected(files), files)


@pytest.mark.parametrize("bend", [{}, {"cut_after": MiB, "times": 2}, {"framing": "chunked"}])
def test_a_url_is_hashed_through_faults(server, bend):
    url = server.put("/a.bin", blob(5 * MiB))
    server.bend(**bend)

    assert digests(lock_of(url, hash=True)) == expected({"a.bin": blob(5 * MiB)})


def test_a_weak_digest_is_verified_and_replaced(tmp_path):
    folder, sums = write_tree(tmp_path / "m", {"a": b"a"}), tmp_path / "SUMS"
    sums.write_text(f"{hashlib.md5(b'a').hexdigest()}  a\n")

    assert digests(lock_of(folder, checksums=sums, hash=True)) == expected({"a": b"a"})
    write_tree(folder, {"a": b"b"})
    with pytest.raises(errors.IntegrityError):
        lock_of(folder, checksums=sums, hash=True)


def test_the_hub_is_not_read(hub):
    hub.add("org/model", MODEL)

    assert lock_of("org/model", hash=True) == lock_of("org/model")
    assert hub.file_requests() == []


def test_the_command_says_what_changed_in_a_folder(tmp_path):
    folder = write_tree(tmp_path / "m", {"same": b"1", "edited": b"2", "gone": b"3"})
    locked = run_cli("lock", folder, "--hash")
    (tmp_path / "m.lock").write_text(locked.stdout)
    write_tree(folder, {"same": b"1"})
    assert run_cli("lock", "--check", tmp_path / "m.lock").returncode == 0
    write_tree(folder, {"edited": b"X", "new": b"4"})
    (folder / "gone").unlink()

    done = run_cli("lock", "--check", tmp_path / "m.lock")

    assert (locked.stderr, done.returncode) == ("", 5)
    assert done.stdout.splitlines() == ["changed  edited", "removed  gone", "added    new"]


async def test_a_moved_branch_fails_and_files_that_were_left_out_are_not_new(hub, check):
    repo = hub.add("org/model", MODEL)
    first = repo.commit({}, branch="dev")
    lock = lock_of("org/model", revision="dev", include="*.json")
    repo.commit({"config.json": "main is not what was locked"})
    await check(lock)
    second = repo.commit({"config.json": "{}", "new.txt": "x"}, branch="dev")

    with pytest.raises(errors.IntegrityError) as caught:
        await check(lock)

    said = f"moved from {first[:12]} to {second[:12]} (changed 'config.json'; added 'new.txt')"
    assert said in str(caught.value)
    assert hub.file_requests() == []


async def test_a_cached_copy_does_not_stand_in_for_the_hub(hub, check, monkeypatch):
    hub.add("org/model", MODEL)
    lock = lock_of("org/model")
    sync.prefetch("org/model")
    hub.refuse(403)

    with pytest.raises(errors.AccessDeniedError):
        await check(lock)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(errors.NotFoundError, match="only the Hub can tell"):
        await check(lock)


async def test_a_copy_can_be_checked_against_a_lock_of_the_hub(hub, check, tmp_path):
    hub.add("org/model", MODEL)
    lock = lock_of("org/model")

    await check(lock, write_tree(tmp_path, MODEL))
    write_tree(tmp_path, {"config.json": MODEL["config.json"].upper()})
    with pytest.raises(errors.IntegrityError, match=r"changed 'config\.json'"):
        await check(lock, tmp_path)


async def test_without_digests_the_version_decides_or_else_it_is_refused(server, check):
    lock = lock_of(url := server.put("/a", b"a"))
    await check(lock)
    server.put("/a", b"b")

    with pytest.raises(errors.IntegrityError, match="changed 'a'"):
        await check(lock)
    bare = type(lock).from_json(json.dumps({"files": [{"path": "a", "url": url}]}))
    with pytest.raises(errors.ManifestError, match="with hashes"):
        await check(bare, url)


def test_no_other_hub_says_that_a_source_is_unchanged(hub, make_hub, tmp_path):
    mirror, lock = make_hub(), tmp_path / "model.lock.json"
    hub.add("org/model", {"a": b"a"})
    mirror.repos = hub.repos
    lock.write_text(run_cli("lock", "org/model").stdout)
    hub.refuse(503)
    done = run_cli("lock", "--check", lock, "--mirror", mirror.url, "--timeout", "7")
    assert (done.returncode, mirror.requests) == (7, [])
