import asyncio
import concurrent.futures
import gc
import threading

import pytest

from aioresilient import Client, start_prefetch, sync
from aioresilient._sources import local
from aioresilient.errors import NotFoundError
from tests.support.data import read_tree
from tests.support.models import MODEL, WEIGHTS, held
from tests.support.processes import run_python
from tests.support.waiting import async_wait_until, wait_until


@pytest.fixture(autouse=True)
def repo(hub):
    return hub.add("org/model", MODEL)


async def test_it_returns_at_once_and_can_be_awaited_by_many(hub):
    with held(hub.cdn):
        job = start_prefetch("org/model")
        await async_wait_until(lambda: job.progress.files_done == 3)
        assert not job.done()
        assert repr(job).startswith("<Job running: 3 of 4 files, ")
    first, second = await asyncio.gather(job, asyncio.ensure_future(job))
    assert first == second == await job == job.result()
    assert read_tree(first) == MODEL
    assert job.done()
    assert repr(job) == "<Job done: 4 of 4 files, 3.1 MB of 3.1 MB>"


def test_a_list_of_sources_gives_a_list(tmp_path):
    assert start_prefetch(["org/model"], tmp_path).result() == [tmp_path / "model"]


async def test_a_waiter_that_times_out_leaves_it_running(hub):
    with held(hub.cdn):
        job = start_prefetch("org/model")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, 0.05)
        with pytest.raises(TimeoutError, match="still running"):
            job.result(0.05)
    assert read_tree(await job) == MODEL


async def test_cancel_stops_the_transfer_and_tells_every_waiter(hub):
    with held(hub.cdn):
        job = start_prefetch("org/model")
        await async_wait_until(lambda: hub.cdn.bytes_sent)
        job.cancel()
        with pytest.raises(asyncio.CancelledError):
            await job
        with pytest.raises(concurrent.futures.CancelledError):
            job.result()
        await async_wait_until(lambda: hub.cdn.active == 0, 5)
    assert repr(job).startswith("<Job cancelled")


def test_cancel_works_before_it_has_begun_and_does_nothing_after_its_end(hub):
    with held(hub.cdn):
        early = start_prefetch("org/model")
        early.cancel()
        with pytest.raises(concurrent.futures.CancelledError):
            early.result(30)
    late = start_prefetch("org/model")
    folder = late.result()
    late.cancel()
    assert late.result() == folder


async def test_a_block_owns_it(hub):
    with held(hub.cdn):
        async with start_prefetch("org/model") as job:
            await async_wait_until(lambda: hub.cdn.bytes_sent)
        assert job.done()
        with start_prefetch("org/model") as job:
            assert not job.done()
        assert job.done()


async def test_closing_its_client_cancels_it(hub):
    with held(hub.cdn):
        async with Client() as client:
            job = client.start_prefetch("org/model")
        assert repr(job).startswith("<Job cancelled")


async def test_files_come_as_they_land(hub):
    seen = []
    with held(hub.cdn) as release:
        async with start_prefetch("org/model") as job:
            async for file in job:
                seen.append((file, file.read_bytes()))
                if len(seen) == 3:
                    assert not job.done()
                    release.set()
    folder = job.result()
    assert sorted(seen) == sorted((folder / path, content) for path, content in MODEL.items())
    assert seen[-1][0].name == WEIGHTS


def test_blocking_iteration_starts_from_the_first_file_and_includes_those_there_already(hub):
    with held(hub.cdn) as release, start_prefetch("org/model") as job:
        files = iter(job)
        early = [next(files) for _ in range(3)]
        release.set()
        assert [*early, *files] == list(job)
    assert sorted(start_prefetch("org/model")) == sorted(job)


@pytest.mark.parametrize("exists", [True, False])
def test_files_of_a_folder_come_under_their_final_names(tmp_path, exists):
    to = tmp_path if exists else tmp_path / "new"
    seen = {file: file.read_bytes() for file in start_prefetch("org/model", to)}
    assert seen == {to / path: content for path, content in MODEL.items()}


async def test_its_error_reaches_every_kind_of_waiter():
    job = start_prefetch("org/model", revision="gone")
    with pytest.raises(NotFoundError):
        await job
    with pytest.raises(NotFoundError):
        job.result()
    with pytest.raises(NotFoundError):
        list(job)
    with pytest.raises(NotFoundError):
        [file async for file in job]
    assert "failed (NotFoundError: " in repr(job)


def test_a_failure_that_nobody_asks_for_is_logged(caplog):
    with pytest.raises(NotFoundError):
        start_prefetch("org/model", revision="asked").result()
    gc.disable()  # A quiet program may not collect for hours.
    try:
        start_prefetch("org/model", revision="dropped")
        wait_until(lambda: "dropped" in caplog.text)
    finally:
        gc.enable()
    gc.collect()
    assert "'asked'" not in caplog.text


def test_a_dropped_job_runs_to_its_end(hub_cache):
    client = Client()
    client.start_prefetch("org/model")
    del client
    gc.collect()
    wait_until((hub_cache / "models--org--model/refs/main").exists)


def test_its_result_comes_after_the_last_progress_report_which_is_not_on_this_thread():
    seen = []
    job = start_prefetch("org/model", progress=lambda p: seen.append((p, threading.get_ident())))
    job.result()
    progress, thread = seen[-1]
    assert progress.files_done == 4
    assert thread != threading.get_ident()


def test_a_callback_that_hangs_does_not_keep_the_result():
    release = threading.Event()
    job = start_prefetch("org/model", progress=lambda progress: release.wait())
    assert read_tree(job.result(30)) == MODEL
    release.set()


@pytest.mark.parametrize("progress", ["None", "True", "lambda p: time.sleep(1000)"])
def test_a_running_job_and_an_open_client_do_not_hang_the_exit(hub, progress):
    with held(hub.cdn):
        done = run_python(
            f"""
            import time
            from aioresilient import Client
            job = Client().start_prefetch("org/model", progress={progress})
            while job.progress.files_done < 3:
                time.sleep(0.01)
            """,
            timeout=60,
        )
    assert done.returncode == 0
    assert "Traceback" not in done.stderr
    assert progress == "True" or not done.stderr


def test_a_forked_child_is_told_that_a_job_is_its_parents(hub):
    with held(hub.cdn):
        done = run_python("""
            import os
            from aioresilient import start_prefetch
            job = start_prefetch("org/model")
            if os.fork() == 0:
                for wait in (job.result, lambda: list(job)):
                    try:
                        wait()
                    except RuntimeError as error:
                        print(error, flush=True)
                os._exit(0)
            os.wait()
        """)
    assert done.stdout.count("runs in the parent process") == 2


def test_a_file_that_lands_twice_is_yielded_once():
    job = start_prefetch(["org/model", "org/model/config.json"])
    assert sorted(job) == sorted(job.result()[0] / name for name in MODEL)


def test_a_source_that_is_listed_again_yields_no_file_twice(tmp_path, monkeypatch, caplog):
    source, folder = tmp_path / "source", tmp_path / "folder"
    source.mkdir(), folder.mkdir()
    (source / "steady").write_text("steady")
    (source / "changing").write_text("old")
    sync.prefetch(source, folder, include="steady")

    async def list_then_change(*arguments):
        listing = await list_local(*arguments)
        if (source / "changing").read_text() == "old":
            (source / "changing").write_text("newer")
        return listing

    list_local = local.list_local
    monkeypatch.setattr(local, "list_local", list_then_change)
    assert sorted(path.name for path in start_prefetch(source, folder)) == ["changing", "steady"]
    assert "Listing the source again" in caplog.text
