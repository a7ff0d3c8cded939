"""A client's policy applies to each of its requests."""

import asyncio
from datetime import timedelta

import pytest

from aioresilient import Backoff, Client, RateLimit, fetch, retry, start_prefetch
from aioresilient.errors import UnavailableError
from aioresilient.testing import no_retries
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.models import MODEL, held

pytestmark = pytest.mark.one_loop

DATA = blob(300 * KiB)


async def test_a_limit_of_one_request_at_a_time_does_not_deadlock_a_transfer(hub):
    hub.add("org/model", MODEL)
    heard = []
    policy = retry(limit=RateLimit(concurrency=1), on_event=heard.append)
    async with Client(retry=policy) as client:
        assert read_tree(await client.prefetch("org/model", timeout=60)) == MODEL
    assert {(event.name, event.kind) for event in heard} == {("transfer", "wait")}


async def test_hooks_and_events_hear_of_a_failing_request(server, tmp_path):
    url, heard, refreshed = server.put("/data.bin", DATA), [], []
    server.refuse(500)

    async def refresh(event):
        await asyncio.sleep(0)
        refreshed.append(event.attempt)

    options = {"name": "data", "on_event": heard.append, "before_retry": refresh}
    async with Client(retry=retry(attempts=2, backoff=Backoff(initial=0), **options)) as client:
        with pytest.raises(UnavailableError):
            await client.fetch(url, tmp_path)
    assert [(event.name, event.kind) for event in heard] == [("data", "retry"), ("data", "give_up")]
    assert refreshed == [1]


async def test_no_retries_reaches_a_transfer(server, tmp_path):
    url = server.put("/data.bin", DATA)
    server.refuse(500)
    with no_retries(), pytest.raises(UnavailableError):
        await fetch(url, tmp_path)
    assert len(server.requests) == 1


async def test_a_transfers_timeout_can_be_a_timedelta(server, tmp_path):
    url = server.put("/data.bin", DATA)
    with held(server):
        with pytest.raises(TimeoutError, match=r"0\.2 s"):
            await fetch(url, tmp_path, timeout=timedelta(milliseconds=200))
        job = start_prefetch(url, tmp_path / "job")
        with pytest.raises(TimeoutError, match=r"0\.05 s"):
            job.result(timedelta(milliseconds=50))
    await job


async def test_the_ranges_of_a_large_file_pass_the_limit_in_turn(server, tmp_path):
    large = blob(24 * MiB)
    url = server.put("/large.bin", large)
    server.bend(cut_after=3 * MiB)
    async with Client(retry=retry(limit=RateLimit(20, per=0.1, concurrency=1))) as client:
        assert (await client.fetch(url, tmp_path, timeout=60)).read_bytes() == large
