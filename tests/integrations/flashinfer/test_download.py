"""`download_file`, by itself and inside FlashInfer's real loader."""

import asyncio
import errno
import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import filelock
import pytest

from aioresilient.integrations.flashinfer import download_file, download_file_async
from aioresilient.testing import no_waits
from tests.support.data import KiB, blob, sha256
from tests.support.environment import dead_url
from tests.support.processes import run_python
from tests.support.waiting import async_wait_until, wait_until

CONTENT = blob(40 * KiB)


@pytest.fixture
def url(server):
    return server.put("kernel.cubin", CONTENT)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "local.cubin"


def test_a_url_is_published_and_its_lock_file_stays(call, url, path):
    assert call("download_file", url, path) is True
    assert path.read_bytes() == CONTENT
    assert [name for name in sorted(os.listdir(path.parent)) if name != ".aioresilient"] == [
        "local.cubin",
        "local.cubin.lock",
    ]


def test_a_local_file_is_copied(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "source").write_bytes(CONTENT)
    assert call("download_file", "source", "copy") is True
    assert (tmp_path / "copy").read_bytes() == CONTENT
    assert call("download_file", "absent", "copy") is False
    assert (tmp_path / "copy").read_bytes() == CONTENT


def test_a_file_that_is_there_is_replaced(server, url, path):
    assert download_file(url, path)
    server.put("kernel.cubin", CONTENT[::-1])
    assert download_file(url, path)
    assert path.read_bytes() == CONTENT[::-1]
    path.write_bytes(b"edited")
    assert download_file(url, path)
    assert path.read_bytes() == CONTENT[::-1]


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("retries", [1, 3])
def test_retries_counts_all_attempts(call, server, url, path, caplog, retries, status):
    server.refuse(status)
    with no_waits():
        assert call("download_file", f"{url}?token=secret", path, retries) is False
    assert len(server.requests) == retries
    assert not path.exists()
    assert str(status) in caplog.text
    assert "secret" not in caplog.text


def test_the_last_attempt_may_succeed(server, url, path):
    server.refuse(503, times=2)
    assert download_file(url, path, retries=3, delay=0) is True


def test_a_403_from_elsewhere_and_a_404_are_final(make_server, server, path):
    elsewhere = make_server()
    elsewhere.refuse(403)
    for origin in (elsewhere, server):
        assert download_file(f"{origin.url}/absent", path) is False
    assert len(server.requests) == 1
    assert [bool(request.range) for request in elsewhere.requests] == [True, False]


def test_a_dead_host_a_bad_url_and_a_folder_that_cannot_be_made_give_false(url, path, tmp_path):
    (tmp_path / "file").touch()
    assert download_file(f"{dead_url()}/a", path, delay=0) is False
    assert download_file("ftp://127.0.0.1/a", path) is False
    assert download_file(url, tmp_path / "file" / "a") is False


def test_silence_ends_an_attempt(server, url, path):
    server.bend(stall_after=0)
    assert download_file(url, path, retries=2, delay=0, timeout=0.3) is False
    assert len(server.requests) == 2
    assert not path.exists()


def test_the_timeout_does_not_bound_a_transfer_that_moves(server, url, path):
    server.bend(rate=len(CONTENT) / 2)
    assert download_file(url, path, retries=1, timeout=1) is True


def test_flashinfers_own_lock_is_waited_for_within_the_limit(server, url, path, caplog):
    with ThreadPoolExecutor() as pool:
        with filelock.FileLock(f"{path}.lock"):
            waiter = pool.submit(download_file, url, path, lock_timeout=-1)
            assert download_file(url, path, lock_timeout=0.2) is False
            assert "still holds" in caplog.text
            assert not server.requests
        assert waiter.result() is True


def test_the_lock_is_held_and_nothing_shows_until_the_end(server, url, path):
    server.bend(stall_after=KiB, until=(go_on := threading.Event()))
    with ThreadPoolExecutor() as pool:
        download = pool.submit(download_file, url, path)
        wait_until(lambda: server.bytes_sent)
        taken = is_locked(path)
        shown = path.exists()
        go_on.set()
        assert (taken, shown, download.result()) == (True, False, True)


async def test_a_cancel_frees_the_lock(server, url, path):
    server.bend(stall_after=KiB)
    task = asyncio.create_task(download_file_async(url, path))
    await async_wait_until(lambda: server.bytes_sent)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not is_locked(path)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_does_not_stop_a_download(url, path, monkeypatch, number):
    def refuse(*args):
        raise OSError(number, "No locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert download_file(url, path) is True


def is_locked(path):
    try:
        with filelock.FileLock(f"{path}.lock", timeout=0):
            return False
    except filelock.Timeout:
        return True


@pytest.mark.parametrize("name", ["retries", "delay", "timeout"])
def test_a_negative_limit_is_refused_by_name(url, path, name):
    with pytest.raises(ValueError, match=name):
        download_file(url, path, **{name: -1})


@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize("first", ["", "import flashinfer.artifacts"])
def test_one_call_makes_flashinfer_download_through_us(server, url, cache, first):
    code = f"""
        import inspect, sys
        from flashinfer.jit import cubin_loader
        from flashinfer.jit.cubin_loader import download_file as theirs, get_artifact
        from aioresilient.integrations.flashinfer import install

        {first}
        install()
        import flashinfer.artifacts

        def signature(function):
            parameters = inspect.signature(function).parameters.values()
            return [(each.name, each.kind, each.default) for each in parameters]

        ours = cubin_loader.download_file
        assert ours is flashinfer.artifacts.download_file is not theirs
        assert signature(ours) == signature(theirs)
        print(len(get_artifact("kernel.cubin", sys.argv[1], session=object())))
        print(ours(sys.argv[2], cubin_loader.FLASHINFER_CUBIN_DIR / "kernel.cubin",
                   expected_sha256=sys.argv[1]))
    """
    server.bend(cut_after=KiB, times=1)  # FlashInfer would wait for 5 s, and start again from 0.
    done = run_python(code, sha256(CONTENT), url)
    assert done.stdout == f"{len(CONTENT)}\nTrue\n", done.stderr
    assert (cache / "kernel.cubin").read_bytes() == CONTENT
    assert len(server.requests) == 2
    assert all("aioresilient" in request.headers["User-Agent"] for request in server.requests)
