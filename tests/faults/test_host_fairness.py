"""In a shared client, one caller's trouble stays that caller's."""

import asyncio
import os
import resource
import threading

import pytest

from aioresilient import Client, fetch, prefetch
from aioresilient._tasks import threads
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.kinds import NAME, client, manifest_of
from tests.support.waiting import async_wait_until
from tests.support.zygote import fork

pytestmark = pytest.mark.one_loop("uvloop")

CONTENT = blob(MiB)


def serve(server, files, folder=""):
    for name, content in files.items():
        server.put(f"{folder}/{name}", content)
    return manifest_of(files, bases=[f"{server.url}/{folder}".rstrip("/")])


@pytest.mark.parametrize("same_host", [False, True])
@pytest.mark.parametrize("connections", [4, 128])
async def test_a_file_comes_beside_six_models_of_slow_shards(
    make_server, tmp_path, connections, same_host
):
    slow = make_server()
    other = slow if same_host else make_server()
    slow.bend(rate=5 * KiB, when="shard")
    async with Client(connections=connections) as shared:
        jobs = []
        for model in "abcdef":
            shards = {f"shard-{n}": blob(600 * KiB, f"{model}{n}") for n in range(8)}
            jobs.append(shared.start_prefetch(serve(slow, shards, model), tmp_path / model))
        await async_wait_until(lambda: slow.active >= min(connections, 16))
        folder = await shared.prefetch(serve(other, {NAME: CONTENT}), tmp_path / "new", timeout=60)
        assert not any(job.done() for job in jobs)
    assert read_tree(folder) == {NAME: CONTENT}


SILENCES = pytest.mark.parametrize(
    ("source", "silence"),
    [
        ("{url}/files/of/stuck{n}.bin", {"delay": 600}),
        ("{url}/files/of/stuck{n}.bin", {"stall_after": 0}),
        ("org/stuck{n}", {"delay": 600}),
    ],
    ids=["head", "body", "listing"],
)


def start_stuck(shared, server, source, count, folder):
    for n in range(count):
        server.put(f"files/of/stuck{n}.bin", b"content")
    sources = (source.format(url=server.url, n=n) for n in range(count))
    return [shared.start_prefetch(each, folder / str(n)) for n, each in enumerate(sources)]


@SILENCES
async def test_a_silent_host_gives_up_a_connection_for_another(
    make_server, tmp_path, source, silence
):
    silent, other = make_server(), make_server()
    silent.bend(**silence)
    async with client(connections=4, read=600, endpoint=silent.url) as shared:
        jobs = start_stuck(shared, silent, source, 12, tmp_path)
        await async_wait_until(lambda: silent.active == 4)
        path = await shared.fetch(other.put(NAME, CONTENT), tmp_path, timeout=20)
        assert not any(job.done() for job in jobs)
    assert path.read_bytes() == CONTENT


@SILENCES
async def test_silent_requests_keep_no_caller_from_their_host(server, tmp_path, source, silence):
    server.bend(when="stuck", **silence)
    async with client(read=600, endpoint=server.url) as shared:
        jobs = start_stuck(shared, server, source, 24, tmp_path)
        await async_wait_until(lambda: server.active >= 16)
        folder = await shared.prefetch(serve(server, {NAME: CONTENT}), tmp_path / "new", timeout=20)
        assert not any(job.done() for job in jobs)
    assert read_tree(folder) == {NAME: CONTENT}


async def test_callers_that_take_turns_at_one_connection_outwait_slow_servers(
    make_server, tmp_path, monkeypatch
):
    monkeypatch.setattr("aioresilient._requests.limiter._STARVED_AFTER", 0.02)
    servers = [make_server(), make_server()]
    for server in servers:
        server.bend(delay=0.6)
    async with client(connections=1) as shared:
        urls = [server.put(f"{server.port}.bin", CONTENT) for server in servers]
        paths = await asyncio.gather(*(shared.fetch(url, tmp_path, timeout=20) for url in urls))
    assert [path.read_bytes() for path in paths] == [CONTENT] * 2


async def test_a_file_that_is_always_refused_leaves_others_their_connections(server, tmp_path):
    files = {f"{n}.bin": blob(KiB, n) for n in range(8)}
    server.refuse(503, when="broken")
    server.bend(delay=600, when="healthy")
    async with client(read=600) as shared:
        broken = shared.start_prefetch(f"{server.url}/broken", tmp_path / "broken")
        await async_wait_until(lambda: broken.progress.retries)
        shared.start_prefetch(serve(server, files, "healthy"), tmp_path / "healthy")
        await async_wait_until(lambda: len(server.matching("healthy")) == len(files))


@pytest.mark.parametrize("call", ["pwrite", "fsync", "open"])
@pytest.mark.parametrize("same_files", [False, True])
async def test_a_hung_mount_harms_no_other_destination(
    server, tmp_path, monkeypatch, call, same_files
):
    real, stuck, freed = getattr(os, call), threading.Event(), threading.Event()

    def hang(file, *args, **kwargs):
        path = os.readlink(f"/proc/self/fd/{file}") if isinstance(file, int) else str(file)
        if "/nfs/" in path and "gitignore" not in path:
            stuck.set()
            freed.wait(120)
        return real(file, *args, **kwargs)

    def files(seed):
        return {f"{n}.bin": blob(300 * KiB if n % 2 else 9, f"{seed}{n}") for n in range(60)}

    wanted = files("a" if same_files else "b")
    monkeypatch.setattr(threads, "STUCK_AFTER", 0.3)
    monkeypatch.setattr(os, call, hang)
    try:
        async with Client() as shared:
            hung = shared.start_prefetch(serve(server, files("a"), "a"), tmp_path / "nfs" / "m")
            await async_wait_until(stuck.is_set)
            folder = await shared.prefetch(serve(server, wanted, "b"), tmp_path / "ssd", timeout=60)
            assert not hung.done()
    finally:
        freed.set()
    assert read_tree(folder) == wanted


def six_calls_with_few_descriptors(manifests, folder, max_rate):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    while os.open(os.devnull, os.O_RDONLY) < 900:
        pass
    retries = []

    async def call(number):
        options = {"max_rate": max_rate, "progress": lambda p: retries.append(p.retries)}
        await prefetch(manifests[number], folder / str(number), **options)

    async def main():
        await asyncio.gather(*map(call, range(6)))

    asyncio.run(main())
    return max(retries)


@pytest.mark.parametrize("max_rate", [None, "200M"])
def test_calls_share_the_descriptors_that_the_program_has_left(server, tmp_path, max_rate):
    trees = [
        {f"{n}.bin": blob(300 * KiB if n < 12 else 99, f"{call}{n}") for n in range(60)}
        for call in range(6)
    ]
    manifests = [serve(server, files, str(number)) for number, files in enumerate(trees)]
    with fork(six_calls_with_few_descriptors, manifests, tmp_path, max_rate) as child:
        assert child.result() == 0
    assert [read_tree(tmp_path / str(number)) for number in range(6)] == trees


async def test_calls_of_the_modules_functions_share_a_connection(server, tmp_path):
    for number in range(20):
        await fetch(server.put(f"{number}.txt", b"text"), tmp_path)
    assert server.connections <= 2
