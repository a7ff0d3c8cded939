import dataclasses
import threading

import pytest

from aioresilient import fetch, prefetch, start_prefetch, sync
from aioresilient.errors import NotFoundError
from tests.support.data import MiB, blob, read_tree
from tests.support.messages import corrupt
from tests.support.models import MODEL, WEIGHTS, held
from tests.support.waiting import wait_until

TOTAL = sum(map(len, MODEL.values()))


@pytest.fixture(autouse=True)
def repo(hub):
    return hub.add("org/model", MODEL)


def assert_rises_to(seen, total):
    done = [progress.bytes_done for progress in seen]
    assert done == sorted(done)
    assert (seen[-1].bytes_done, seen[-1].bytes_total) == (total, total)
    assert seen[-1].files_done == seen[-1].files_total
    assert (seen[-1].active, seen[-1].waiting) == ((), None)


async def test_it_rises_to_the_total_on_the_callers_thread(hub):
    hub.cdn.bend(rate=2 * MiB)
    seen, threads = [], set()

    def listen(progress):
        seen.append(progress)
        threads.add(threading.current_thread())

    await prefetch("org/model", progress=listen)
    assert_rises_to(seen, TOTAL)
    assert threads == {threading.current_thread()}
    with pytest.raises(dataclasses.FrozenInstanceError):
        seen[-1].bytes_done = 0


def test_while_it_moves_it_has_a_rate_a_time_left_and_the_active_file():
    def moving():
        progress = job.progress
        return progress if progress.time_left and progress.files_done == 3 else None

    with start_prefetch("org/model", max_rate="500k") as job:
        progress = wait_until(moving)
    assert progress.time_left == pytest.approx((TOTAL - progress.bytes_done) / progress.rate, 0.2)
    [file] = progress.active
    assert (file.path, file.bytes_total) == (WEIGHTS, len(MODEL[WEIGHTS]))


def test_the_first_look_at_a_job_has_a_rate(hub):
    hub.cdn.bend(rate=100_000)
    with start_prefetch("org/model") as job:
        wait_until(lambda: hub.cdn.bytes_sent > 150_000)
        assert job.progress.rate > 0


def test_it_does_not_fall_when_a_file_is_fetched_again(hub):
    hub.cdn.bend(corrupt, times=1)
    hub.cdn.bend(rate=8 * MiB)
    seen = []
    sync.prefetch("org/model", progress=seen.append)
    assert hub.file_bytes(WEIGHTS) > len(MODEL[WEIGHTS])
    assert_rises_to(seen, TOTAL)


@pytest.mark.parametrize("to", [None, "folder"])
def test_files_that_are_there_already_count(to, tmp_path):
    to = to and tmp_path / to
    sync.prefetch("org/model", to)
    seen = []
    sync.prefetch("org/model", to, progress=seen.append)
    assert_rises_to(seen, TOTAL)


@pytest.mark.one_loop
async def test_an_unknown_size_is_known_at_the_end(server, tmp_path):
    url = server.put("/stream.bin", blob(MiB))

    def stream(request, reply):
        reply.replace(200, {}, reply.whole)
        reply.framing, reply.rate = "chunked", 3 * MiB

    server.bend(stream)
    seen = []
    await fetch(url, tmp_path, progress=seen.append)
    assert seen[0].bytes_total is None
    assert_rises_to(seen, MiB)


def test_it_counts_retries_and_says_what_it_waits_for(hub):
    hub.cdn.refuse(429, {"Retry-After": 120}, times=1)
    with start_prefetch("org/model") as job:
        wait_until(lambda: job.progress.waiting and job.progress.retries)
        assert "rate limit" in job.progress.waiting
    assert job.progress.waiting is None


def test_a_failed_call_reports_at_its_end_too(hub):
    hub.refuse(404, when=WEIGHTS)
    seen = []
    with pytest.raises(NotFoundError):
        sync.prefetch("org/model", progress=seen.append)
    assert (seen[-1].files_total, seen[-1].active) == (4, ())


def test_a_callback_that_raises_is_logged_once_and_harms_nothing(caplog):
    calls = []

    def broken(progress):
        calls.append(progress)
        raise ZeroDivisionError

    assert read_tree(sync.prefetch("org/model", progress=broken)) == MODEL
    assert len(calls) > 1
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


async def test_the_transfer_goes_on_while_a_callback_blocks(hub, hub_cache):
    ref = hub_cache / "models--org--model/refs/main"
    arrived_meanwhile = []

    def block(progress):
        if not release.is_set():
            release.set()
            arrived_meanwhile.append(wait_until(ref.exists))

    with held(hub.cdn) as release:
        await prefetch("org/model", progress=block)
    assert arrived_meanwhile == [True]


def test_true_shows_the_built_in_display_on_standard_error(capfd):
    sync.prefetch("org/model", progress=True, max_rate="2M")
    output = capfd.readouterr()
    assert not output.out
    assert "3.1 MB" in output.err
