"""The helpers for files, on real folders, with pandas, and in forked workers."""

import asyncio
import builtins
import errno
import os
import threading

import pytest

from aioresilient import storage
from aioresilient.testing import no_waits
from tests.support.processes import run_example, run_python
from tests.support.waiting import async_wait_until


@pytest.fixture(params=["blocking", "async"])
def call(request):
    """Call a helper by name, in either form, on virtual time."""

    def call(name, *args, **options):
        if request.param == "blocking":
            return getattr(storage, name)(*args, **options)
        return asyncio.run(getattr(storage, f"{name}_async")(*args, **options))

    with no_waits():
        yield call


@pytest.fixture
def make_fail(monkeypatch):
    """Make a system call fail, for one path or for all. Returns the failures that are left."""

    def install(owner, name, path=None, number=errno.ESTALE, times=2):
        real, left = getattr(owner, name), [number] * times

        def failing(target, *args, **kwargs):
            if left and (path is None or str(target) == str(path)):
                raise OSError(left.pop(), os.strerror(number))
            return real(target, *args, **kwargs)

        monkeypatch.setattr(owner, name, failing)
        return left

    return install


def test_a_transient_error_is_not_taken_for_a_missing_path(call, make_fail, tmp_path):
    left = make_fail(os, "stat", tmp_path)
    assert call("storage_path_exists", tmp_path) is True
    assert not left


def test_a_lasting_transient_error_is_raised_rather_than_answered(call, make_fail, tmp_path):
    make_fail(os, "stat", tmp_path / "a", errno.EIO, times=1000)
    with pytest.raises(OSError, match="Errno 5"):
        call("storage_path_exists", tmp_path / "a", total_seconds=60)


@pytest.mark.parametrize("name", ["missing", "file/below", "dangling"])
def test_a_missing_path_does_not_exist(call, tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("missing")
    assert call("storage_path_exists", tmp_path / name) is False


def test_parquet_is_read_by_pandas_with_its_keywords(call, make_fail, tmp_path):
    pandas = pytest.importorskip("pandas")
    path = tmp_path / "episodes.parquet"
    pandas.DataFrame({"step": [1, 2], "reward": [0.5, 1.0]}).to_parquet(path)
    left = make_fail(pandas, "read_parquet", path)
    frame = call("read_parquet_with_storage_retry", path, columns=["step"], total_seconds=60)
    assert frame.to_dict("list") == {"step": [1, 2]}
    assert not left


def test_a_corrupt_parquet_file_fails_at_once(call, tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    (path := tmp_path / "a.parquet").write_bytes(b"not parquet at all")
    retries = []
    with pytest.raises(pyarrow.ArrowInvalid):
        call("read_parquet_with_storage_retry", path, on_retry=lambda *seen: retries.append(seen))
    assert not retries


def test_a_read_opens_the_file_again_after_a_transient_error(call, make_fail, tmp_path):
    (path := tmp_path / "a").write_bytes(b"\0content\r\n")
    left = make_fail(builtins, "open", path)
    assert call("read_bytes", path) == b"\0content\r\n"
    assert not left


def test_a_read_can_wait_for_a_file_to_appear(call, tmp_path):
    path = tmp_path / "late"
    options = {"retry_not_found": True, "not_found_seconds": 60}
    assert call("read_bytes", path, on_retry=lambda *_: path.write_text("x"), **options) == b"x"


def test_a_write_makes_its_folders_and_leaves_only_the_file(call, make_fail, tmp_path):
    path = tmp_path / "a" / "b" / "state.json"
    left = make_fail(os, "fsync", number=errno.EIO)
    call("write_bytes", path, b"new")
    assert not left
    assert path.read_bytes() == b"new"
    assert os.listdir(path.parent) == ["state.json"]


def test_a_private_file_stays_private(call, tmp_path):
    (path := tmp_path / "token").touch(mode=0o600)
    call("write_bytes", path, b"new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_write_keeps_the_old_content(call, make_fail, tmp_path):
    (path := tmp_path / "state").write_bytes(b"old")
    make_fail(os, "fsync", number=errno.ENOSPC, times=1)
    with pytest.raises(OSError, match="No space"):
        call("write_bytes", path, b"new")
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["state"]


async def test_a_reader_never_sees_a_mix_of_two_writes(tmp_path):
    path, contents = tmp_path / "state", [bytes([n]) * 200_000 * n for n in (1, 2, 3)]
    path.write_bytes(contents[0])
    writes = asyncio.gather(*(storage.write_bytes_async(path, data) for data in contents * 5))
    while not writes.done():
        assert await storage.read_bytes_async(path) in contents
    await writes


async def test_a_cancelled_write_does_not_go_on_after_the_call(tmp_path, monkeypatch):
    syncing, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: (syncing.set(), go_on.wait(60)))
    task = asyncio.create_task(storage.write_bytes_async(tmp_path / "state", b"new"))
    await async_wait_until(syncing.is_set)
    task.cancel()
    await asyncio.wait([task], timeout=0.05)
    assert not task.done()
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert os.listdir(tmp_path) == ["state"]


def test_both_forms_work_in_a_child_forked_after_their_use(tmp_path):
    code = """
        import asyncio, os, sys
        from aioresilient import storage

        def work(name):
            asyncio.run(storage.write_bytes_async(name, name.encode()))
            assert asyncio.run(storage.read_bytes_async(name)) == storage.read_bytes(name)

        work("parent")
        if not os.fork():
            work("child")
            os._exit(0)
        sys.exit(os.wait()[1])
    """
    done = run_python(code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "child").read_text() == "child"


def test_transient_errors_do_not_kill_the_forked_workers_of_a_dataloader(tmp_path):
    torch = pytest.importorskip("torch")

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            sample = storage.run_with_storage_retry(self.load, index, initial_sleep_seconds=0.01)
            return sample, os.getpid()

        def load(self, index):
            if not (failed := tmp_path / str(index)).exists():
                failed.touch()
                raise OSError(errno.ESTALE, "Stale file handle")
            return index * 10

    options = {"num_workers": 2, "multiprocessing_context": "fork", "batch_size": None}
    samples, workers = zip(*torch.utils.data.DataLoader(Samples(), **options), strict=True)
    assert samples == (0, 10, 20, 30, 40, 50)
    assert len(set(workers) - {os.getpid()}) == 2
    assert len(os.listdir(tmp_path)) == 6


def test_the_example_counts_each_shard_once(tmp_path):
    pandas = pytest.importorskip("pandas")
    for name, rows in (("a", 2), ("b", 3)):
        pandas.DataFrame({"step": range(rows)}).to_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "rows.json").write_text('{"a.parquet": 2}')
    done = run_example("shared_storage.py", tmp_path)
    assert done.stdout == "b.parquet: 3 rows\n5 rows in all\n", done.stderr


def test_exists_can_wait_for_a_missing_path(call, tmp_path):
    path, options = tmp_path / "late", {"retry_not_found": True, "not_found_seconds": 5}
    assert call("storage_path_exists", path, **options) is False
    assert call("storage_path_exists", path, on_retry=lambda *_: path.touch(), **options) is True
