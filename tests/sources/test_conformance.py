"""What every source does. A new source needs one more branch in the `store` fixture."""

import asyncio
import os
from contextlib import aclosing, closing
from dataclasses import dataclass

import pytest

from aioresilient._engine.engine import Engine
from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._sources.base import Source
from aioresilient.errors import NotFoundError
from tests.support.data import KiB, blob

pytestmark = pytest.mark.one_loop

CONTENT = blob(300 * KiB)


@dataclass
class Store:
    """A source, and a way to put files where it reads."""

    source: Source
    put: object
    url: str
    """Of `CONTENT`, which was put as `dir/a.bin`."""
    has_folders: bool

    async def list(self, url):
        async def try_once(request, host, name):
            return await request(30)

        return await self.source.list(url, try_once)

    def reader(self, url=None, **known):
        url = url or self.url
        return self.source.reader(url, Entry(path="a.bin", urls=(url,), **known))


@pytest.fixture(params=["local", "http", "hub", "bucket"])
async def store(request, tmp_path):
    kind, get = request.param, request.getfixturevalue
    if kind == "local":

        def put(path, content):
            (file := tmp_path / path).parent.mkdir(exist_ok=True)
            file.write_bytes(content)
            os.utime(file, ns=(0, hash(content) % 10**9))  # Two writes may share a clock tick.
            return str(file)
    elif kind == "hub":
        repo = get("hub").add("org/model", {"README.md": ""}, private=True)
        token = get("hub").token

        def put(path, content):
            repo.commit({path: content})
            return get("hub").file_url(repo, path)
    else:
        put = get("server" if kind == "http" else "s3").put
    url = put("dir/a.bin", CONTENT)
    call = Request(sources=(url,), token=token if kind == "hub" else False)
    async with (
        aclosing(Engine(Settings())) as engine,
        engine.operation(call, ProgressTracker()) as operation,
    ):
        await (source := operation.sources.of(url)).prepare(url)
        yield Store(source, put, url, has_folders=kind in ("local", "bucket"))


async def read(reader, span):
    data, buffer = bytearray(), memoryview(bytearray(50 * KiB))
    with closing(await reader.open(span)) as reply:
        while count := await reply.readinto(buffer):
            data += buffer[:count]
    return reply, data


async def test_a_file_is_listed_as_itself_and_a_folder_as_its_files(store):
    listing = await store.list(store.url)
    assert (listing.single, listing.name) == (True, "a.bin")
    assert [(entry.path, entry.urls) for entry in listing.entries] == [("a.bin", (store.url,))]
    assert listing.entries[0].size in (None, len(CONTENT))
    if store.has_folders:
        store.put("dir/b.bin", b"b")
        listing = await store.list(store.url.removesuffix("a.bin"))
        assert (listing.single, listing.name) == (False, "dir")
        assert {e.path: e.size for e in listing.entries} == {"a.bin": len(CONTENT), "b.bin": 1}


@pytest.mark.parametrize("span", [None, (0, 1), (1000, 200 * KiB), (299 * KiB, 1 << 30)], ids=str)
async def test_a_reply_says_where_its_bytes_belong(store, span):
    reply, data = await read(store.reader(), span)
    start, end = span or (0, len(CONTENT))
    assert (reply.offset, reply.size, data) == (start, len(CONTENT), CONTENT[start:end])
    assert reply.ranged or span is None


async def test_a_range_past_the_end_is_empty(store):
    reply, data = await read(store.reader(), (len(CONTENT), len(CONTENT) + 10))
    assert (reply.size, data) == (len(CONTENT), b"")


async def test_an_empty_file_can_be_read(store):
    reply, data = await read(store.reader(store.put("dir/empty.bin", b"")), None)
    assert (reply.size, data) == (0, b"")


async def test_one_reader_serves_many_ranges_at_once(store):
    reader, step = store.reader(), 30 * KiB
    parts = await asyncio.gather(*(read(reader, (n * step, (n + 1) * step)) for n in range(10)))
    assert b"".join(data for _, data in parts) == CONTENT


async def test_a_reply_can_be_closed_early_and_twice(store):
    reader = store.reader()
    reply = await reader.open(None)
    assert await reply.readinto(memoryview(bytearray(10))) > 0
    reply.close()
    reply.close()
    assert (await read(reader, None))[1] == CONTENT


async def test_a_missing_file_is_not_found(store):
    with pytest.raises(NotFoundError):
        await store.reader(store.url.replace("a.bin", "nope.bin")).open(None)


async def test_the_version_changes_with_the_content_and_a_listed_one_is_held(store):
    before, _ = await read(store.reader(), (0, 1))
    assert before.version == (await read(store.reader(), (1, 2)))[0].version is not None
    store.put("dir/a.bin", CONTENT[::-1])
    assert (await read(store.reader(), (0, 1)))[0].version != before.version
    with pytest.raises(SourceChangedError):
        await read(store.reader(version=before.version), (0, 1))
