"""What every destination and its sinks do. A new one needs one more branch in `target`."""

import random
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import pytest

from aioresilient._engine.engine import Engine
from aioresilient._engine.sinks.base import LocalCopy
from aioresilient._model.ranges import RangeSet
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.counters import Counters
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._store.layout import ContentId
from aioresilient._tasks.group import Group, map_bounded
from tests.support.data import KiB, MiB, blob, sha256

pytestmark = pytest.mark.one_loop

NAME = "model.bin"


@dataclass
class Target:
    content: bytes
    open: object
    """Gives the `Destination` of a new call."""
    published: object
    """Gives what stands under the file's final name, or None."""
    resumes: bool
    """Whether a resumed sink says that it holds bytes. A bucket's wants all again, to hash."""
    split: int = 1000


@pytest.fixture(params=["folder", "new folder", "cache", "bucket"])
def kind(request):
    return request.param


@pytest.fixture(params=[100 * KiB, 3 * MiB + 1], ids=["memory", "partial file"])
def target(request, kind, hub, hub_cache, tmp_path):
    if kind == "bucket":
        return bucket_target(request.getfixturevalue("store"), hub, large=request.param > MiB)
    content = blob(request.param)
    repo = hub.add("org/model", {NAME: content})
    to = {"folder": tmp_path, "new folder": tmp_path / "new", "cache": None}[kind]
    final = (to or hub_cache / "models--org--model/snapshots" / repo.sha) / NAME

    @asynccontextmanager
    async def open_destination():
        async with (
            aclosing(Engine(Settings())) as engine,
            engine.operation(Request(sources=("org/model",), to=to), ProgressTracker()) as call,
        ):
            [resolved] = await call.resolve()
            async with aclosing(call.destination(await call.place(resolved))) as destination:
                yield destination

    def published():
        return final.read_bytes() if final.exists() else None

    return Target(content, open_destination, published, resumes=len(content) > MiB)


def bucket_target(store, hub, *, large):
    content = blob(5 * MiB + 1000 if large else 100 * KiB)
    hub.add("org/model", {NAME: content})

    @asynccontextmanager
    async def open_destination():
        async with (
            aclosing(Engine(Settings())) as engine,
            engine.operation(Request(sources=("org/model",)), ProgressTracker()) as call,
        ):
            [resolved], bucket = await call.resolve(), engine.on_bucket(call, "s3://bucket/p/")
            async with aclosing(await bucket.open_store()) as objects:
                yield await bucket.destination(objects, resolved)

    split = 5 * MiB if large else 1000  # Its fingerprints are of whole parts.
    return Target(content, open_destination, lambda: store.files("p/").get(NAME), False, split)


@asynccontextmanager
async def open_sink(destination, *, keep=None):
    """As the engine does. With `keep`, the sink is aborted at the end of the block."""
    [entry] = await destination.scan(lambda *_: pytest.fail("it is there already"))
    await destination.prepare([entry])
    async with destination.claim(entry, Counters()) as claim:
        assert not claim.present
        identity = str(entry.digest)
        sink = await claim.resume(identity) or await claim.create(ContentId(identity), entry.size)
        async with Group(limit=8) as group:
            for work in sink.background:
                await group.start(work)
            yield sink
            if keep is not None:
                group.cancel()
        if keep is not None:
            await sink.abort(keep=keep)
            return
    await destination.note_finished(entry, LocalCopy(claim.paths, entry.size))
    await destination.finish([entry])


async def write(sink, content, start, end):
    """In pieces, in any order, several at once."""
    offsets = list(range(start, end, 30 * KiB))
    random.Random(1).shuffle(offsets)

    async def write_piece(at):
        await sink.write(memoryview(content)[at : min(at + 30 * KiB, end)], at)

    await map_bounded(write_piece, offsets, limit=4)


async def test_bytes_in_any_order_appear_only_with_the_commit(target):
    content = target.content
    async with target.open() as destination, open_sink(destination) as sink:
        assert (list(sink.written), sink.size) == ([], len(content))
        await write(sink, content, 0, len(content))
        assert list(sink.written) == [(0, len(content))]
        assert await sink.digest() == sha256(content)
        assert target.published() is None
        await sink.commit(len(content))
    assert target.published() == content

    present = []
    async with target.open() as destination:
        assert not await destination.scan(lambda entry, size: present.append((entry.path, size)))
    assert present == [(NAME, len(content))]


@pytest.mark.parametrize("keep", [False, True])
async def test_an_abort_publishes_nothing_and_keeps_only_what_it_is_told_to(target, keep):
    content, half = target.content, len(target.content) // 2
    async with target.open() as destination, open_sink(destination, keep=keep) as sink:
        await write(sink, content, 0, half)
    assert target.published() is None

    async with target.open() as destination, open_sink(destination) as sink:
        assert list(sink.written) == ([(0, half)] if keep and target.resumes else [])
        await write(sink, content, sink.written.prefix, len(content))
        assert await sink.digest() == sha256(content)
        await sink.commit(len(content))
    assert target.published() == content


async def test_a_wrong_byte_shows_in_the_digest_and_in_its_ranges_fingerprint(target):
    content, prints = target.content, []
    for data in (content, content[:-1] + bytes([content[-1] ^ 1])):
        async with target.open() as destination, open_sink(destination, keep=False) as sink:
            await write(sink, data, 0, len(data))
            assert await sink.digest() == sha256(data)
            spans = [(0, target.split), (target.split, len(data))]
            prints.append([await sink.fingerprint(RangeSet([span])) for span in spans])
    assert [a == b for a, b in zip(*prints, strict=True)] == [True, False]
