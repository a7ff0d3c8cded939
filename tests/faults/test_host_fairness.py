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


async def test_a_silent_host_gives_up_a_connection_for_another(make_server, tmp_path):
    silent, other = make_server(), make_server()
    silent.bend(delay=600)
    async with client(connections=4, read=600) as shared:
        jobs = [shared.start_prefetch(f"{silent.url}/{n}", tmp_path / str(n)) for n in range(12)]
        await async_wait_until(lambda: silent.active == 4)
        path = await shared.fetch(other.put(NAME, CONTENT), tmp_path, timeout=60)
        assert not any(job.done() for job in jobs)
    assert path.read_bytes() == CONTENT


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
