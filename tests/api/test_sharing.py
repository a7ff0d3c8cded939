"""Callers in one process that want the same file."""

import asyncio

import pytest

from aioresilient import Client, fetch, prefetch, start_prefetch
from aioresilient.errors import AccessDeniedError, IntegrityError, NotFoundError
from tests.support.data import KiB, MiB, blob, read_tree, sha256
from tests.support.models import MODEL, WEIGHTS, beginnings, held
from tests.support.waiting import async_wait_until

pytestmark = pytest.mark.one_loop("uvloop")

TOTAL = sum(map(len, MODEL.values()))


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


async def under_way(*jobs):
    await async_wait_until(lambda: all(job.progress.bytes_done > KiB for job in jobs))


@pytest.mark.parametrize("to", [None, "new", "."])
async def test_twenty_callers_move_the_bytes_once(hub, repo, tmp_path, to):
    hub.cdn.bend(delay=0.1)
    to = to and tmp_path / to
    [folder] = set(await asyncio.gather(*(prefetch("org/model", to) for _ in range(20))))
    assert read_tree(folder) == MODEL
    assert hub.file_bytes() <= 1.05 * TOTAL


async def test_twenty_callers_of_one_url_move_the_bytes_once(server, tmp_path):
    url = server.put("/a.bin", MODEL[WEIGHTS])
    server.bend(delay=0.1)
    [path] = set(await asyncio.gather(*(fetch(url, tmp_path) for _ in range(20))))
    assert path.read_bytes() == MODEL[WEIGHTS]
    assert server.bytes_sent <= 1.05 * len(MODEL[WEIGHTS])


async def test_two_clients_move_the_bytes_once(hub, repo):
    hub.cdn.bend(delay=0.1)
    async with Client() as one, Client() as other:
        await asyncio.gather(one.prefetch("org/model"), other.prefetch("org/model"))
    assert hub.file_bytes() <= 1.05 * TOTAL


@pytest.mark.parametrize("to", [None, "new"])
async def test_the_first_caller_may_cancel_without_harming_the_rest(hub, repo, tmp_path, to):
    to = to and tmp_path / to
    with held(hub.cdn):
        first = start_prefetch("org/model", to)
        await under_way(first)
        second = start_prefetch("org/model", to)
        await under_way(second)
        first.cancel()
        await async_wait_until(first.done)
    assert read_tree(await second) == MODEL
    assert second.progress.bytes_done == TOTAL
    assert beginnings(hub) == 1


async def test_a_caller_may_time_out_without_harming_the_rest(hub, repo):
    with held(hub.cdn):
        patient = start_prefetch("org/model")
        with pytest.raises(TimeoutError):
            await prefetch("org/model", timeout=0.5)
    assert read_tree(await patient) == MODEL
    assert beginnings(hub) == 1


async def test_the_transfer_stops_when_the_last_caller_has_left(hub, repo):
    with held(hub.cdn):
        async with start_prefetch("org/model") as last:
            async with start_prefetch("org/model") as first:
                await under_way(first, last)
            assert hub.cdn.active
        await async_wait_until(lambda: hub.cdn.active == 0, 3)


async def test_a_failure_reaches_every_caller_and_is_not_remembered(hub, repo):
    refusal = hub.bend(lambda request, reply: reply.replace(404), delay=0.2, when=WEIGHTS)
    calls = [prefetch("org/model") for _ in range(3)]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(error) for error in errors] == [NotFoundError] * 3
    refusal.remove()
    assert read_tree(await prefetch("org/model")) == MODEL


async def test_one_callers_missing_token_does_not_fail_another(hub):
    hub.add("org/gated", MODEL, gated=True)
    hub.bend(delay=0.3, when="/resolve/")
    outsider = start_prefetch("org/gated", token=False)
    await async_wait_until(lambda: hub.matching("/resolve/"))
    assert read_tree(await prefetch("org/gated", token=hub.token)) == MODEL
    with pytest.raises(AccessDeniedError):
        await outsider


async def test_callers_that_choose_different_files_of_one_new_folder_get_theirs(
    hub, repo, tmp_path
):
    to = tmp_path / "new"
    with held(hub.cdn):
        weights = start_prefetch("org/model", to, include=WEIGHTS)
        await under_way(weights)
        await prefetch("org/model", to, include="config.json", timeout=20)
        assert read_tree(to) == {"config.json": MODEL["config.json"]}
    await weights
    assert read_tree(to) == {name: MODEL[name] for name in ("config.json", WEIGHTS)}


@pytest.mark.parametrize("connections", [4, None])
async def test_a_small_request_is_not_stuck_behind_a_huge_one(hub, connections):
    hub.add("org/huge", {f"{n}.safetensors": blob(24 * MiB, n) for n in range(2)})
    hub.add("org/small", {"config.json": "{}"})
    hub.cdn.bend(rate=200 * KiB)
    async with Client(connections=connections) as client:
        huge = client.start_prefetch("org/huge")
        await under_way(huge)
        assert read_tree(await client.prefetch("org/small", timeout=15)) == {"config.json": b"{}"}
        assert not huge.done()


async def test_a_page_that_one_callers_headers_get_does_not_fail_another(server, tmp_path):
    content = blob(MiB)
    url = server.put("model.safetensors", content)

    def ask_to_log_in(request, reply):
        reply.replace(200, {"Content-Type": "text/html"}, b"<html><title>Sign in</title></html>")
        reply.delay = 0.3

    server.bend(ask_to_log_in, when=lambda request: request.headers.get("X-Key") != "good")
    async with Client() as made:

        def fetch_with(key):
            call = made.fetch(url, tmp_path / key, sha256=sha256(content), headers={"X-Key": key})
            return asyncio.create_task(call)

        expired = fetch_with("expired")
        await async_wait_until(lambda: server.requests)
        good = fetch_with("good")
        with pytest.raises(IntegrityError):
            await expired
        assert (await good).read_bytes() == content
