import asyncio
import errno
import hashlib
import os
import threading

import pytest

from aioresilient._model.digest import Digest
from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._sources import local
from aioresilient._sources.local import LocalReader, list_local
from aioresilient._tasks import threads
from aioresilient._tasks.threads import ThreadPool
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError

WORKERS = ThreadPool("test", 4)
DATA = bytes(range(256)) * 40


def write(path, data=b"x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


async def paths_in(folder):
    return [entry.path for entry in (await list_local(str(folder), WORKERS)).entries]


async def drain(reply):
    data, buffer = b"", memoryview(bytearray(1000))
    try:
        while count := await reply.readinto(buffer):
            data += buffer[:count]
    finally:
        reply.close()
    return data


def is_open(path):
    def identity(descriptor):
        try:
            return os.fstat(int(descriptor))[1:3]
        except OSError:
            return None

    return path.stat()[1:3] in map(identity, os.listdir("/dev/fd"))


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "weights.bin", DATA)


async def test_a_folder_is_listed_in_order_with_absolute_places(tmp_path, monkeypatch):
    for name in ("b", "a/é #?%.bin", "a/.hidden", ".aioresilient/x", "a/.aioresilient/y"):
        write(tmp_path / "model" / name, b"abc")
    os.mkfifo(tmp_path / "model/pipe")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "model")
    for spelling in ("~/model", ".", "./", "../model/"):
        listing = await list_local(spelling, WORKERS)
        assert (listing.name, listing.single) == ("model", False)
        assert [entry.path for entry in listing.entries] == ["a/.hidden", "a/é #?%.bin", "b"]
        last = listing.entries[-1]
        assert os.path.isabs(last.urls[0])
        assert os.path.samefile(last.urls[0], "b")
        assert (last.size, last.digest) == (3, None)


async def test_a_file_is_listed_with_the_version_that_its_reader_gives(file):
    listing = await list_local(str(file), WORKERS)
    reply = await LocalReader(str(file), WORKERS).open(None)
    reply.close()
    assert (listing.name, listing.single) == ("weights.bin", True)
    assert listing.entries[0].version == reply.version == f"{len(DATA)}-{file.stat().st_mtime_ns}"


async def test_links_are_followed_without_looping(tmp_path):
    write(tmp_path / "outside/shared")
    root = write(tmp_path / "model/sub/own").parent.parent
    (root / "linked").symlink_to("../outside")
    (root / "sub/up").symlink_to("..")
    (root / "above").symlink_to("..")
    (tmp_path / "outside/back").symlink_to("../model")
    assert await paths_in(root) == ["linked/shared", "sub/own"]


async def test_links_that_multiply_folders_meet_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "MAX_FILES", 100)
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab"[: 2 * bool(level)]:
            (tmp_path / str(level) / name).symlink_to(f"../{level - 1}")
    with pytest.raises(ManifestError, match="more than 100"):
        await paths_in(tmp_path / "29")


@pytest.mark.parametrize("target", ["nowhere", "link"])
async def test_a_broken_link_is_named(tmp_path, target):
    (tmp_path / "link").symlink_to(target)
    with pytest.raises(NotFoundError, match="link is a broken link"):
        await paths_in(tmp_path)


async def test_a_missing_or_empty_folder_is_not_found(tmp_path):
    with pytest.raises(NotFoundError, match="holds no files"):
        await paths_in(tmp_path)
    with pytest.raises(NotFoundError, match="does not exist"):
        await paths_in(tmp_path / "nope")
    with pytest.raises(NotFoundError, match="does not exist"):
        await LocalReader(str(tmp_path / "nope"), WORKERS).open(None)


@pytest.mark.parametrize("commit", ["c" * 40, "c" * 64])
async def test_a_hub_snapshot_gives_the_digests_that_name_its_blobs(tmp_path, commit):
    repo = tmp_path / "models--org--name"
    lfs, git = hashlib.sha256(b"x").hexdigest(), hashlib.sha1(b"blob 1\0x").hexdigest()
    snapshot = repo / "snapshots" / commit
    snapshot.mkdir(parents=True)
    write(repo / "blobs" / git)
    (repo / "blobs" / lfs).symlink_to(write(tmp_path / "blobs/ab" / ("ab" * 32)))
    (snapshot / "config").symlink_to(f"../../blobs/{git}")
    (snapshot / "model").symlink_to(f"../../blobs/{lfs}")
    (snapshot / "other").symlink_to(write(tmp_path / "blobs" / ("0" * 64)))
    (tmp_path / "current").symlink_to(snapshot)
    listing = await list_local(str(tmp_path / "current"), WORKERS)
    plain = Digest("sha256", lfs) if len(commit) == 40 else None
    assert [entry.digest for entry in listing.entries] == [Digest("git-sha1", git), plain, None]


@pytest.mark.parametrize("span", [None, (0, 1), (100, 5000), (10_000, 99_999), (99_999, 10**6)])
async def test_a_span_is_read_and_cut_at_the_end(file, span):
    reply = await LocalReader(str(file), WORKERS).open(span)
    start, end = span or (0, None)
    assert (reply.offset, reply.size, reply.ranged) == (start, len(DATA), True)
    assert await drain(reply) == DATA[start:end]
    assert not is_open(file)


async def test_a_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ManifestError, match="not a regular file"):
        await LocalReader(str(tmp_path / "pipe"), WORKERS).open(None)
    assert not is_open(tmp_path / "pipe")


@pytest.mark.parametrize(
    "change", [lambda path: os.truncate(path, 10), lambda path: os.utime(path, (1, 1))]
)
async def test_a_change_during_a_read_is_noticed(file, change):
    reply = await LocalReader(str(file), WORKERS).open(None)
    await reply.readinto(memoryview(bytearray(100)))
    change(file)
    with pytest.raises(SourceChangedError):
        await drain(reply)


async def test_a_short_read_is_an_error(file, monkeypatch):
    monkeypatch.setattr(os, "preadv", lambda *_: 0)
    with pytest.raises(TransientError, match="ended at byte 0"):
        await drain(await LocalReader(str(file), WORKERS).open(None))


@pytest.mark.parametrize(
    ("number", "raised"),
    [(errno.ESTALE, OSError), (errno.EIO, OSError), (errno.EACCES, AccessDeniedError)],
)
async def test_only_lasting_storage_errors_are_translated(file, monkeypatch, number, raised):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(raised) as caught:
        await drain(await LocalReader(str(file), WORKERS).open(None))
    assert type(caught.value) is raised
    assert not is_open(file)


async def test_a_stuck_read_keeps_its_descriptor_until_it_returns(file, monkeypatch):
    entered, release = threading.Event(), threading.Event()

    def stuck(*_):
        entered.set()
        release.wait(60)
        return 1

    async def give_up_at_once(future):
        pass

    monkeypatch.setattr(os, "preadv", stuck)
    monkeypatch.setattr(threads, "wait_unless_stuck", give_up_at_once)
    workers = ThreadPool("one", 1)
    task = asyncio.create_task(drain(await LocalReader(str(file), workers).open(None)))
    await asyncio.to_thread(entered.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    assert is_open(file)
    release.set()
    assert not await workers.run(is_open, file)


async def test_cancels_leak_no_descriptor(file):
    async def read():
        await drain(await LocalReader(str(file), WORKERS).open(None))

    for turns in range(60):
        task = asyncio.create_task(read())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert not is_open(file)
