"""A call that is killed or stopped loses next to nothing, and what it leaves is never trusted."""

import hashlib
import json
import os
import signal
import time
from dataclasses import replace

import pytest

from aioresilient import Client, Manifest, retry
from aioresilient._store.journal import checkpoint_line, header_line, parse_journal
from aioresilient._store.lock import FileLock
from aioresilient.errors import UnavailableError
from tests.support import actor
from tests.support.data import KiB, MiB, blob, sha256
from tests.support.processes import start_cli
from tests.support.targets import KINDS, make_target
from tests.support.waiting import wait_until

WEIGHTS = "model.safetensors"
FILES = {WEIGHTS: blob(MiB), "config.json": b"{}"}
KEPT = 600 * KiB


@pytest.fixture(scope="module")
def large():
    return {WEIGHTS: blob(32 * MiB)}


@pytest.mark.parametrize("kind", ["cache", "file-no-digest"])
def test_after_a_kill_at_60_percent_little_comes_twice(kind, hub, tmp_path, large, record_property):
    target = make_target(kind, hub, tmp_path, large)
    target.bend(rate=4 * MiB)
    with actor.start(target, connections=2) as child:
        wait_until(lambda: target.moved >= 0.6 * target.size)
        child.kill()
    target.check_nothing_wrong()
    target.unbend()
    target.get()
    target.check_done()
    record_property("ratio", target.moved / target.size)
    assert target.moved <= 1.2 * target.size


@pytest.mark.parametrize("kind", KINDS)
def test_a_dead_owners_file_is_adopted_in_place_and_at_once(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, {WEIGHTS: FILES[WEIGHTS]})
    actor.leave_partial(target, KEPT)
    inode = target.partials()[0].stat().st_ino
    report = actor.run(target)
    target.check_done()
    assert target.moved == MiB - KEPT
    assert (target.root / WEIGHTS).stat().st_ino == inode
    assert not any(progress.waiting for progress in report.progress)


def test_an_owner_that_may_be_alive_is_waited_for_and_copied(hub, tmp_path):
    target = make_target("cache", hub, tmp_path, {WEIGHTS: FILES[WEIGHTS]})
    actor.leave_partial(target, KEPT, locks="granted")
    with open(target.partials()[0], "r+b") as old:
        os.utime(target.partials(".journal")[0])
        report = actor.run(target, locks="granted", quiet=0.8)
        old.write(b"a late write")
    target.check_done()
    assert target.moved == MiB - KEPT
    assert any("waiting for process" in (progress.waiting or "") for progress in report.progress)


def rewrite(journal, **changes):
    header, checkpoint = parse_journal(journal.read_bytes())
    header = replace(header, identity=changes.pop("identity", header.identity))
    journal.write_bytes(header_line(header) + checkpoint_line(replace(checkpoint, **changes)))


def append(path, data):
    path.write_bytes(path.read_bytes() + data)


DAMAGE = {  # What is done to the data and the journal, and how many bytes can still be used.
    "data-too-long": (lambda data, _: append(data, b"x" * 999), KEPT),
    "data-cut-short": (lambda data, _: os.truncate(data, 1000), 1000),
    "data-lost": (lambda data, _: data.unlink(), 0),
    "journal-lost": (lambda _, journal: journal.unlink(), 0),
    "journal-empty": (lambda _, journal: journal.write_bytes(b""), 0),
    "journal-noise": (lambda _, journal: journal.write_bytes(blob(5 * MiB)), 0),
    "last-line-torn": (lambda _, journal: append(journal, b'0badc0de {"size":1048'), KEPT),
    "other-bytes": (lambda _, journal: rewrite(journal, identity="sha256:" + "0" * 64), 0),
    "beyond-its-size": (lambda _, journal: rewrite(journal, ranges=((0, 2 * MiB),)), 0),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["cache", "file-no-digest"])
def test_what_can_be_checked_of_a_damaged_leftover_is_used(kind, damage, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, {WEIGHTS: FILES[WEIGHTS]})
    actor.leave_partial(target, KEPT)
    spoil, usable = DAMAGE[damage]
    spoil(target.partials()[0], target.partials(".journal")[0])
    target.get()
    target.check_done()
    assert target.moved == MiB - usable


@pytest.mark.parametrize("kind", ["cache", "file"])
def test_bytes_that_a_power_cut_lost_are_caught_by_the_digest(kind, hub, tmp_path):
    target = make_target(kind, hub, tmp_path, {WEIGHTS: FILES[WEIGHTS]})
    actor.leave_partial(target, KEPT)
    target.partials()[0].write_bytes(bytes(MiB))
    target.get()
    target.check_done()


def test_without_a_digest_the_journal_claims_only_what_was_synced(hub, tmp_path):
    target = make_target("file-no-digest", hub, tmp_path, FILES)
    target.hold_back(KEPT)
    report = actor.run(target, before=never_sync, cancel_after=0.5)
    assert report.progress[-1].bytes_done
    assert target.journaled() == 0


def never_sync():
    def refuse(descriptor):
        raise OSError(5, "Input/output error")

    os.fsync = refuse


@pytest.mark.parametrize("size", [MiB, MiB + 1, 100])
def test_a_leftover_of_another_version_is_not_mixed_in(size, hub, tmp_path):
    actor.leave_partial(make_target("file-no-digest", hub, tmp_path, FILES), KEPT)
    target = make_target("file-no-digest", hub, tmp_path, {WEIGHTS: blob(size, "new")})
    target.get()
    target.check_done()


def test_a_cache_that_lacks_the_blob_does_not_cost_a_folder_its_partial_file(
    hub, tmp_path, hub_cache
):
    target = make_target("new-folder", hub, tmp_path, FILES)
    actor.leave_partial(target, KEPT)
    (hub_cache / "models--org--model" / "blobs").mkdir(parents=True)
    target.get()
    target.check_done()
    assert hub.file_bytes(WEIGHTS) == MiB - KEPT


def test_a_mirror_that_lacks_the_file_does_not_cost_the_source_its_partial_file(hub, tmp_path):
    target = make_target("file-no-digest", hub, tmp_path, FILES)
    actor.leave_partial(target, KEPT)
    down = hub.refuse(503, when="/plain/")
    with Client(retry=retry(attempts=1)) as client, pytest.raises(UnavailableError):
        client.start_prefetch(manifest_of(target, f"{hub.url}/nowhere"), tmp_path).result()
    down.remove()
    target.get()
    assert target.moved == MiB - KEPT


def manifest_of(target, mirror):
    listed = {"path": WEIGHTS, "urls": [target.call.source, mirror]}
    return Manifest.from_json(json.dumps({"files": [listed]}))


def test_a_partial_file_that_is_removed_midway_is_begun_again_at_once(hub, tmp_path):
    target = make_target("old-folder", hub, tmp_path, FILES)
    with actor.midway(target, KEPT, quiet=2) as child:
        [removed] = target.partials()
        removed.unlink()
        wait_until(target.partials)
        target.unbend()
        assert child.result().error is None
    target.check_done()


def ends_soon_after(child, number):
    child.send_signal(number)
    began = time.monotonic()
    child.communicate(timeout=60)
    return child.returncode == 128 + number and time.monotonic() - began < 5


def test_a_signal_ends_a_wait_for_a_lock(hub, hub_cache):
    hub.add("org/model", FILES)
    lock = FileLock(hub_cache / ".locks" / "models--org--model" / f"{sha256(FILES[WEIGHTS])}.lock")
    assert lock.try_acquire()
    try:
        with start_cli("get", "org/model") as child:
            assert any("aiting for" in line for line in child.stderr)
            assert ends_soon_after(child, signal.SIGTERM)
    finally:
        lock.release()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_a_signal_ends_a_long_hash(server, tmp_path):
    path = tmp_path / WEIGHTS
    with open(path, "wb") as sparse:
        sparse.truncate(200 << 30)
    digest = hashlib.sha256().hexdigest()
    with start_cli("get", f"{server.url}/a", "--to", path, "--sha256", digest) as child:
        wait_until(lambda: actor.open_under(path, child.pid))
        assert ends_soon_after(child, signal.SIGINT)
