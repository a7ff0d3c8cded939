"""A call that runs in a worker process behaves as one that does not."""

import asyncio
import contextvars
import logging
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from aioresilient import CircuitBreaker, RateLimit, Retry, RetryBudget
from aioresilient._workers import process
from aioresilient.errors import CircuitOpenError, ManifestError, NotFoundError, UnavailableError
from tests.support.actor import open_under
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.kinds import BRISK, NAME, client, manifest_of
from tests.support.messages import corrupt
from tests.support.processes import run_python, start_python
from tests.support.waiting import async_wait_until, wait_until
from tests.support.workers import children_of, command_line, needs_proc, workers_of

pytestmark = [needs_proc, pytest.mark.usefixtures("starved"), pytest.mark.one_loop]

ROOT = Path(__file__).parents[2]
CONTENT = blob(8 * MiB)
REQUEST_ID = contextvars.ContextVar("request_id")
STARVED = """
    import sys
    from tests.support.workers import workers_of
    from aioresilient._workers import machine
    machine.is_starved = lambda: True
"""


@pytest.fixture
def manifest(server):
    return manifest_of({NAME: CONTENT}, urls=[server.put(NAME, CONTENT)])


def stall(server):
    return server.bend(stall_after=MiB, until=threading.Event())


async def test_callbacks_and_logs_run_here_with_the_callers_variables(
    server, manifest, tmp_path, caplog
):
    server.refuse(500, times=1)
    server.bend(corrupt, when=lambda request: request.range[0] == 0, times=2)
    seen, logged = [], []

    def note(event):
        seen.append((type(event.error).__name__, event.attempt, REQUEST_ID.get()))

    caplog.handler.addFilter(lambda record: logged.append(REQUEST_ID.get(None)) or True)
    REQUEST_ID.set("r1")
    with client(retry=Retry(backoff=BRISK, on_retry=note)) as made:
        job = made.start_prefetch(manifest, tmp_path)
        assert read_tree(await job) == {NAME: CONTENT}
        assert workers_of()
    assert seen == [("TransientError", 1, "r1"), ("DigestMismatchError", 1, "r1")]
    [record] = caplog.records
    assert (record.name, record.levelno, logged) == (
        "aioresilient.transfer",
        logging.WARNING,
        ["r1"],
    )
    assert record.getMessage().startswith(f"Fetching {NAME} again")
    assert job.progress.retries == 2


@pytest.mark.parametrize(
    "rule",
    [{"on": lambda _: False}, {"budget": RetryBudget(ratio=0, min_per_second=0)}, {"attempts": 1}],
    ids=["on", "budget", "attempts"],
)
async def test_the_policy_here_can_refuse_a_retry_there(server, manifest, tmp_path, rule):
    server.refuse(500, times=1)
    with (
        client(retry=Retry(**rule)) as made,
        pytest.raises(UnavailableError, match="500") as caught,
    ):
        await made.prefetch(manifest, tmp_path)
    assert type(caught.value.__cause__).__name__ == "TransientError"
    starts = [request.range[0] for request in server.requests]
    assert len(starts) == len(set(starts))


async def test_the_breaker_and_the_rate_limit_are_the_callers_own(server, manifest, tmp_path):
    breaker = CircuitBreaker(failures=2, reset_after=600)
    policy = Retry(backoff=BRISK, breaker=breaker, limit=RateLimit(concurrency=1))
    with client(retry=policy) as made:
        await made.prefetch(manifest, tmp_path / "a")
        assert server.peak == 1
        server.refuse(500)
        with pytest.raises(UnavailableError):
            await made.prefetch(manifest, tmp_path / "b")
        assert (breaker.state, len(server.matching(lambda r: r.status == 500))) == ("open", 2)
        with pytest.raises(UnavailableError) as caught:
            await made.prefetch(manifest, tmp_path / "c")
        assert isinstance(caught.value.__cause__, CircuitOpenError)


async def test_callers_share_one_worker_its_transfers_and_its_rate(server, manifest, tmp_path):
    with client(max_rate=8 * MiB) as made:
        since = time.monotonic()
        await asyncio.gather(*(made.prefetch(manifest, tmp_path / name) for name in "abc"))
        assert len(workers_of()) == 1
    assert len(CONTENT) <= server.bytes_sent < 2 * len(CONTENT)
    assert time.monotonic() - since > 0.9


async def test_errors_and_the_deadline_are_as_ever(server, manifest, tmp_path):
    stall(server)
    with client() as made:
        with pytest.raises(NotFoundError, match="nope"):
            await made.fetch(f"{server.url}/nope", tmp_path)
        with pytest.raises(TimeoutError, match=r"the timeout of 0\.3 s has passed"):
            await made.prefetch(manifest, tmp_path, timeout=0.3)


async def test_a_cancel_returns_once_the_worker_has_let_go_and_loses_nothing(
    server, manifest, tmp_path
):
    stalled = stall(server)
    with client() as made:
        async with made.start_prefetch(manifest, tmp_path) as job:
            await async_wait_until(lambda: job.progress.bytes_done >= MiB)
        assert not open_under(tmp_path, *workers_of())
        stalled.remove()
        server.reset()
        assert read_tree(await made.prefetch(manifest, tmp_path)) == {NAME: CONTENT}
    assert min(request.range[0] for request in server.requests) >= MiB


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_worker_that_dies_costs_one_retry(server, manifest, tmp_path, monkeypatch, number):
    stalled, events = stall(server), []
    with client(retry=Retry(backoff=BRISK, on_retry=events.append)) as made:
        job = made.start_prefetch(manifest, tmp_path)
        wait_until(lambda: job.progress.bytes_done >= 100 * KiB)
        [first] = workers_of()
        stalled.remove()
        with monkeypatch.context() as patch:
            patch.setattr(process, "SILENT_SECONDS", 1)
            os.kill(first, number)
            wait_until(lambda: first not in children_of())
        assert read_tree(job.result()) == {NAME: CONTENT}
    assert [type(event.error).__name__ for event in events] == ["WorkerDiedError"]


def test_a_signal_to_the_whole_job_is_the_parents_to_handle(server, manifest, tmp_path):
    server.bend(stall_after=MiB, until=(resume := threading.Event()))
    events = []
    with client(retry=Retry(backoff=BRISK, on_retry=events.append)) as made:
        job = made.start_prefetch(manifest, tmp_path)
        wait_until(lambda: job.progress.bytes_done)
        [worker] = workers_of()
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
            os.kill(worker, getattr(signal, name))
        resume.set()
        assert read_tree(job.result()) == {NAME: CONTENT}
    assert "WorkerDiedError" not in [type(event.error).__name__ for event in events]


def test_an_idle_worker_leaves_no_zombie_and_a_new_one_sees_new_variables(
    make_hub, tmp_path, monkeypatch
):
    monkeypatch.setattr(process, "IDLE_SECONDS", 1)
    with client(token="hf_secret") as made:
        for text in (b"first", b"second"):
            (hub := make_hub()).add("org/model", {"a": text})
            hub.token = "hf_secret"
            monkeypatch.setenv("HF_ENDPOINT", hub.url)
            folder = made.start_prefetch("org/model", tmp_path / text.decode()).result()
            assert read_tree(folder) == {"a": text}
        [worker] = workers_of()
        assert "hf_secret" not in command_line(worker)
        wait_until(lambda: worker not in children_of())


@pytest.mark.parametrize("forks", [False, True])
def test_a_worker_dies_with_a_parent_that_is_killed(server, manifest, tmp_path, forks):
    stall(server)
    program = """
    import os, time, aioresilient
    job = aioresilient.start_prefetch(sys.argv[1], sys.argv[2])
    while not job.progress.bytes_done:
        time.sleep(0.01)
    [worker] = workers_of()
    if sys.argv[3] == "True" and not os.fork():
        sys.stdin.read()
        os._exit(0)
    print(worker, flush=True)
    job.result()
    """
    with start_python(
        STARVED + program, manifest.files[0].urls[0], tmp_path, forks, cwd=ROOT
    ) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
        wait_until(lambda: not command_line(worker))


def test_it_needs_no_main_guard_and_works_in_a_daemonic_fork(server, manifest, tmp_path):
    program = """
    import multiprocessing
    from aioresilient import sync

    def fetch(name):
        sync.fetch(sys.argv[1], f"{sys.argv[2]}/{name}")
        print(*workers_of(), flush=True)

    fetch("parent")
    child = multiprocessing.get_context("fork").Process(target=fetch, args=["child"], daemon=True)
    child.start()
    child.join()
    fetch("again")
    """
    done = run_python(STARVED + program, manifest.files[0].urls[0], tmp_path, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    first, forked, last = done.stdout.split()
    assert forked not in (first, last)
    assert read_tree(tmp_path) == dict.fromkeys(["parent", "child", "again"], CONTENT)
    assert not os.path.exists(f"/proc/{last}")


def test_a_call_at_exit_leaves_no_worker_to_wake_the_loop(manifest, tmp_path):
    program = """
    import atexit
    from aioresilient import sync

    def fetch(name):
        sync.fetch(sys.argv[1], f"{sys.argv[2]}/{name}")
        print(len(workers_of()))

    atexit.register(fetch, "late")
    fetch("early")
    """
    done = run_python(STARVED + program, manifest.files[0].urls[0], tmp_path, cwd=ROOT)
    assert (done.returncode, done.stdout.split()) == (0, ["1", "0"]), done.stderr


async def test_a_worker_keeps_to_the_accepted_sources_and_to_max_bytes(server, manifest, tmp_path):
    async with client(sources=["http"]) as made:
        with pytest.raises(ManifestError, match="kind 'local'"):
            await made.prefetch(tmp_path, tmp_path / "out")
        with pytest.raises(ManifestError, match="limit"):
            await made.prefetch(manifest, tmp_path / "out", max_bytes=MiB)
        assert (server.requests, len(workers_of())) == ([], 1)
