"""When a call moves to worker processes, and when it does not."""

import contextlib
import enum
import os
import sys
import threading

import httpx2
import pytest

from aioresilient import Client
from aioresilient._store.journal import parse_journal
from aioresilient._workers import machine, shards, supervisor
from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.kinds import NAME, client, manifest_of, without
from tests.support.messages import ignore_range
from tests.support.processes import run_python
from tests.support.waiting import wait_until
from tests.support.workers import needs_proc, workers_of

pytestmark = needs_proc

CONTENT = blob(8 * MiB)


def serve(server, files=None, **known):
    files = files or {NAME: CONTENT}
    for path, content in files.items():
        server.put(path, content)
    return manifest_of(files, bases=[server.url], **known)


def test_a_busy_thread_is_noticed():
    done = run_python("""
        import threading
        from aioresilient._workers.machine import is_starved

        print(all(is_starved() for _ in range(20)))
        threading.Thread(target=lambda: [0 for _ in iter(int, 1) if False], daemon=True).start()
        print(any(is_starved() for _ in range(200)))
    """)
    assert done.stdout.split() == ["False", "True"], done.stderr


@pytest.mark.usefixtures("unstarved")
def test_a_small_download_and_a_warm_hit_start_none(server, tmp_path, monkeypatch):
    manifest = serve(server)
    with client() as made:
        made.start_prefetch(manifest, tmp_path).result()
        monkeypatch.setattr(supervisor, "LARGE", MiB)
        made.start_prefetch(manifest, tmp_path).result()
        assert not workers_of()


@pytest.mark.usefixtures("unstarved")
def test_a_large_one_moves_with_its_listing_and_its_bytes(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "LARGE", MiB)
    files, seen = {"model.bin": CONTENT, "config.json": b"{}"}, []
    hub.add("org/model", files)
    stall = hub.cdn.bend(stall_after=MiB, when=lambda request: not workers_of())
    with client() as made:
        job = made.start_prefetch("org/model", tmp_path, progress=seen.append)
        assert sorted(path.name for path in job) == sorted(files)
        assert len(workers_of()) == 1
    assert read_tree(tmp_path) == files
    assert (len(hub.matching("/revision/")), len(hub.matching("/tree/"))) == (1, 1)
    assert not stall.hits or hub.file_bytes() < 1.5 * len(CONTENT)
    done = [progress.bytes_done for progress in seen]
    assert (done, done[-1], seen[-1].files_done) == (sorted(done), len(CONTENT) + 2, 2)


@pytest.mark.usefixtures("unstarved")
def test_a_fresh_one_keeps_the_files_that_it_has_finished(server, tmp_path, monkeypatch):
    files = {"a": b"first", "b": b"second", NAME: CONTENT}
    manifest = serve(server, files)
    server.bend(stall_after=MiB, when=lambda request: NAME in request.path and not workers_of())
    with client() as made:
        job = made.start_prefetch(manifest, tmp_path / "new", fresh=True)
        wait_until(lambda: job.progress.files_done >= 2)
        monkeypatch.setattr(machine, "is_starved", lambda: True)
        assert read_tree(job.result()) == files
        assert workers_of()
    assert [sum(r.path == f"/{name}" for r in server.requests) for name in "ab"] == [1, 1]


@pytest.mark.usefixtures("unstarved")
@pytest.mark.parametrize("why", ["no validator", "one-time link", "no ranges"])
def test_a_download_that_could_not_resume_stays(why, server, tmp_path, monkeypatch):
    source, go_on = server.put(NAME, CONTENT), threading.Event()
    if why == "no validator":
        source = serve(server, digest=False)
        server.bend(without("ETag", "Last-Modified"))
    elif why == "no ranges":
        server.bend(ignore_range)
    else:
        server.refuse(403, when=lambda request: request is not server.requests[0])
    server.bend(stall_after=2 * MiB, until=go_on)
    with client() as made:
        job = made.start_prefetch(source, tmp_path)
        wait_until(lambda: job.progress.bytes_done >= 2 * MiB)
        monkeypatch.setattr(machine, "is_starved", lambda: True)
        with pytest.raises(TimeoutError):
            job.result(timeout=0.5)
        assert not workers_of()  # It may move once the file has arrived.
        go_on.set()
        path = job.result() / NAME if why == "no validator" else job.result()
        assert path.read_bytes() == CONTENT


@pytest.mark.usefixtures("starved")
@pytest.mark.parametrize("why", ["variable", "transport", "embedded", "cannot start", "crashes"])
def test_without_workers_it_runs_here(server, tmp_path, monkeypatch, why):
    options, python = {}, tmp_path / "python"
    if why == "variable":
        monkeypatch.setenv("AIORESILIENT_WORKERS", "0")
    elif why == "transport":
        options["transport"] = httpx2.AsyncHTTPTransport
    else:
        monkeypatch.setattr(
            sys, "executable", "/usr/bin/uwsgi" if why == "embedded" else str(python)
        )
    if why == "crashes":
        python.write_text("#!/bin/sh\nexit 1\n")
        python.chmod(0o755)
    with Client(**options) as made:
        folder = made.start_prefetch(serve(server), tmp_path / "to").result()
        assert not workers_of()
    assert read_tree(folder) == {NAME: CONTENT}


def test_a_senseless_variable_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AIORESILIENT_WORKERS", "many")
    with Client() as made, pytest.raises(ValueError, match="AIORESILIENT_WORKERS"):
        made.start_prefetch(serve(server), tmp_path).result()


@pytest.mark.usefixtures("starved")
@pytest.mark.parametrize(("quota", "idle", "expected"), [(64, 60, 4), (4, 60, 2)])
def test_full_cores_get_more_workers_within_the_quota(
    server, tmp_path, monkeypatch, quota, idle, expected
):
    for module, name, value in [
        (supervisor, "FULL_LOAD", 0),
        (supervisor, "SCALE_EVERY", 0.05),
        (supervisor, "WORTH_SCALING", 0),
        (shards, "WORTH_MOVING", MiB),
        (machine, "allowed_cores", lambda: quota),
        (machine, "idle_cores", lambda: idle),
    ]:
        monkeypatch.setattr(module, name, value)
    files = {f"{n}.bin": blob(2 * MiB, n) for n in range(4)} | {"config.json": b"{}"}
    manifest, go_on = serve(server, files), threading.Event()
    server.bend(stall_after=1000, until=go_on, when=".bin")

    def writers():
        journals = (tmp_path / ".new.aioresilient/.aioresilient").glob("*.journal")
        with contextlib.suppress(FileNotFoundError):
            headers = [parse_journal(path.read_bytes()) for path in journals]
            return {parsed[0].pid for parsed in headers if parsed}
        return ()

    with client() as made:
        job = made.start_prefetch(manifest, tmp_path / "new")
        wait_until(lambda: len(writers()) == expected)
        assert len(workers_of()) == expected
        go_on.set()
        assert read_tree(job.result()) == files
    assert (job.progress.files_done, os.listdir(tmp_path)) == (5, ["new"])


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"/sys/fs/cgroup/a/cpu.max": "50000 100000", "/sys/fs/cgroup/a/b/cpu.max": "max 1"}, 0.5),
        ({"/sys/fs/cgroup/cpu.max": "25000 100000"}, 0.25),
        (
            {f"/sys/fs/cgroup/cpu/cpu.cfs_{n}_us": v for n, v in [("quota", "1"), ("period", "4")]},
            0.25,
        ),
        (
            {
                f"/sys/fs/cgroup/cpu/cpu.cfs_{n}_us": v
                for n, v in [("quota", "-1"), ("period", "4")]
            },
            8,
        ),
    ],
)
def test_a_containers_quota_bounds_the_cores(monkeypatch, files, cores):
    files = {"/proc/self/cgroup": "1:cpu:/x\n0::/a/b\n", **files}
    monkeypatch.setattr(machine, "_read", lambda path: files.get(path, ""))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert machine.allowed_cores() == cores


@pytest.mark.usefixtures("unstarved")
@pytest.mark.parametrize("to", [".", "new"])
def test_a_finished_file_without_a_digest_is_not_requested_again(to, server, tmp_path, monkeypatch):
    files = {"export.csv": b"a,b", NAME: CONTENT}
    manifest = serve(server, files, digest=False)
    server.bend(without("ETag", "Last-Modified"), when="export")
    server.bend(rate=MiB // 4, when=lambda request: NAME in request.path and not workers_of())
    with client(connections=2) as made:
        job = made.start_prefetch(manifest, tmp_path / to)
        wait_until(lambda: job.progress.files_done == 1)
        monkeypatch.setattr(machine, "is_starved", lambda: True)
        assert read_tree(job.result()) == files
        assert workers_of()
    assert len(server.matching("export")) == 1


@pytest.mark.usefixtures("starved")
def test_a_checksum_list_from_a_pipe_is_read_before_the_move(server, tmp_path):
    server.put("d/a.txt", b"a")
    read_end, write_end = os.pipe()
    with open(write_end, "w") as pipe:
        pipe.write(f"{sha256(b'a')}  a.txt\n")
    with open(read_end), client() as made:
        job = made.start_prefetch(f"{server.url}/d/", tmp_path, checksums=f"/dev/fd/{read_end}")
        assert read_tree(job.result(30)) == {"a.txt": b"a"}


@pytest.mark.usefixtures("starved")
def test_text_of_the_callers_own_class_reaches_a_worker(hub, tmp_path):
    choice = enum.StrEnum("Choice", {"MODEL": "org/model", "BRANCH": "main", "FILES": "*.json"})
    hub.add("org/model", {"a.json": b"{}", "b.txt": b"b"})
    with client() as made:
        job = made.start_prefetch(choice.MODEL, revision=choice.BRANCH, include=[choice.FILES])
        assert read_tree(job.result(30)) == {"a.json": b"{}"}
        assert workers_of()


@pytest.mark.usefixtures("unstarved")
def test_probes_that_wait_for_a_connection_keep_no_call_from_moving(server, tmp_path, monkeypatch):
    files = {f"{number}.bin": blob(4 * MiB, number) for number in range(4)}
    manifest = serve(server, files)
    server.bend(rate=64 * 1024, when=lambda request: not workers_of())
    with client(connections=2) as made:
        job = made.start_prefetch(manifest, tmp_path)
        wait_until(lambda: job.progress.bytes_done)
        monkeypatch.setattr(machine, "is_starved", lambda: True)
        assert read_tree(job.result(30)) == files
