"""The run id, in real folders and on a real S3 server."""

import asyncio
import errno
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aioresilient.errors import AccessDeniedError, NotFoundError, UnavailableError
from aioresilient.integrations import _run_id
from aioresilient.integrations.wandb import get_or_create_run_id, get_or_create_run_id_sync
from aioresilient.testing import no_waits
from tests.support.environment import dead_url
from tests.support.processes import run_python

pytestmark = pytest.mark.one_loop


class Place:
    def __init__(self, location, put, get):
        self.location, self.put, self.get = location, put, get


@pytest.fixture
def s3(s3):
    pytest.importorskip("obstore")
    return s3


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    if request.param == "folder":
        file = tmp_path / "wandb_id.txt"
        return Place(tmp_path, file.write_bytes, file.read_bytes)
    s3, key = request.getfixturevalue("s3"), "runs/a #1/wandb_id.txt"
    return Place(f"{s3.url}/runs/a #1/", lambda data: s3.put(key, data), lambda: s3.get(key))


@pytest.mark.parametrize("leftover", [None, b"", b" \r\n"])
async def test_an_id_is_created_once_and_then_kept(place, leftover):
    if leftover is not None:
        place.put(leftover)
    run_id = await get_or_create_run_id(place.location)
    assert re.fullmatch("[a-z0-9]{8}", run_id)
    assert place.get() == f"{run_id}\n".encode()
    assert get_or_create_run_id_sync(place.location) == run_id


@pytest.mark.parametrize("content", [b"My_run-1", b"\xef\xbb\xbfMy_run-1\r\n", b"\n My_run-1 \n\n"])
def test_an_id_is_read_as_editors_save_it(place, content):
    place.put(content)
    assert get_or_create_run_id_sync(place.location) == "My_run-1"
    assert place.get() == content


@pytest.mark.parametrize(
    "content",
    [b"a/b", b"one\ntwo\n", b"x" * 65, "abc".encode("utf-16"), b"\0" * 9, b" " * 5000 + b"abc"],
    ids=["slash", "two", "long", "utf-16", "zeros", "huge"],
)
def test_an_invalid_id_is_reported_and_left_alone(place, content):
    place.put(content)
    with pytest.raises(ValueError, match=r"wandb_id\.txt must hold a run id"):
        get_or_create_run_id_sync(place.location)
    assert place.get() == content


@pytest.mark.parametrize("leftover", [None, b""])
def test_whoever_writes_between_our_read_and_our_write_wins(place, monkeypatch, leftover):
    def propose_too_late():
        place.put(b"rival\n")
        return "late"

    if leftover is not None:
        place.put(leftover)
    monkeypatch.setattr(_run_id, "_new_id", propose_too_late)
    assert get_or_create_run_id_sync(place.location) == "rival"
    assert place.get() == b"rival\n"


def test_racing_processes_agree_also_over_an_empty_file(tmp_path):
    code = """
        import multiprocessing, sys
        from aioresilient.integrations.wandb import get_or_create_run_id_sync

        def rank():
            for folder in sys.argv[1:]:
                start.wait()
                sys.stdout.write(f"{folder} {get_or_create_run_id_sync(folder)}\\n")
                sys.stdout.flush()

        fork = multiprocessing.get_context("fork")
        start = fork.Barrier(8, timeout=100)
        for _ in range(8):
            fork.Process(target=rank).start()
    """
    folders = [tmp_path / str(n) for n in range(20)]
    for folder in folders[::2]:
        folder.mkdir()
        (folder / "wandb_id.txt").touch()
    done = run_python(code, *folders)
    stored = [f"{folder} {(folder / 'wandb_id.txt').read_text().strip()}" for folder in folders]
    assert sorted(done.stdout.splitlines()) == sorted(stored * 8), done.stderr
    assert all(os.listdir(folder) == ["wandb_id.txt"] for folder in folders)


def test_another_process_that_overtakes_the_claimant_writes_the_claimed_id(tmp_path, monkeypatch):
    real, others = _run_id.write_atomically, []

    def overtaken(path, data):
        if path == str(tmp_path / "wandb_id.txt"):
            monkeypatch.setattr(_run_id, "write_atomically", real)
            with ThreadPoolExecutor() as pool:
                others.append(pool.submit(get_or_create_run_id_sync, tmp_path).result())
        real(path, data)

    monkeypatch.setattr(_run_id, "write_atomically", overtaken)
    assert [get_or_create_run_id_sync(tmp_path)] == others


def test_deleting_the_file_starts_a_new_run(tmp_path):
    first = get_or_create_run_id_sync(tmp_path)
    (tmp_path / "wandb_id.txt").unlink()
    assert get_or_create_run_id_sync(tmp_path) != first


def test_a_transient_error_does_not_start_a_new_run(tmp_path, monkeypatch):
    failures = [OSError(errno.ESTALE, "Stale file handle")] * 3

    def flaky_open(*args):
        if failures:
            raise failures.pop()
        return open(*args)

    (tmp_path / "wandb_id.txt").write_text("abc")
    monkeypatch.setattr(_run_id, "open", flaky_open, raising=False)
    with no_waits():
        assert get_or_create_run_id_sync(tmp_path) == "abc"
    assert not failures


def test_a_loaded_id_is_saved_and_the_saved_one_then_stands(place, tmp_path_factory):
    home = tmp_path_factory.mktemp("save") / "new" / "run"
    place.put(b"first")
    assert get_or_create_run_id_sync(home, load_from=place.location) == "first"
    assert (home / "wandb_id.txt").read_text() == "first\n"
    place.put(b"second")
    assert get_or_create_run_id_sync(home, load_from=place.location) == "first"


def test_nothing_is_written_where_ids_are_loaded_from(tmp_path, caplog):
    get_or_create_run_id_sync(tmp_path / "save", load_from=tmp_path / "load")
    assert os.listdir(tmp_path) == ["save"]
    assert "holds no run id" in caplog.text


def test_each_place_gets_only_its_own_credentials(s3, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_url())
    server.put("/old/run/wandb_id.txt", b"loaded\n")
    reader = {**s3.config, "endpoint": server.url, "access_key_id": "reader"}
    run_id = get_or_create_run_id_sync(
        s3.url, storage_options=s3.config, load_from="s3://old/run", load_storage_options=reader
    )
    assert (run_id, s3.get("wandb_id.txt")) == ("loaded", b"loaded\n")
    [request] = server.requests
    assert "Credential=reader/" in request.headers["Authorization"]


def test_an_outage_of_the_bucket_is_ridden_out_and_a_refusal_is_not(s3, server):
    options = {**s3.config, "endpoint": server.url}
    server.put("/bucket/wandb_id.txt", b"abc")
    with no_waits():
        server.refuse(503, times=3)
        assert get_or_create_run_id_sync("s3://bucket", storage_options=options) == "abc"
        refusal = server.refuse(403)
        with pytest.raises(AccessDeniedError):
            get_or_create_run_id_sync("s3://bucket", storage_options=options)
        assert refusal.hits == 1
        server.stop()
        with pytest.raises(UnavailableError, match="gave up on s3://bucket"):
            get_or_create_run_id_sync("s3://bucket", storage_options=options)


async def test_a_silent_bucket_can_be_cancelled(s3, server):
    server.put("/bucket/wandb_id.txt", b"abc")
    server.bend(stall_after=0)
    options = {**s3.config, "endpoint": server.url}
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.3):
            await get_or_create_run_id("s3://bucket", storage_options=options)


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(NotFoundError, match="s3://no-such-bucket"):
        get_or_create_run_id_sync("s3://no-such-bucket/run")


def test_a_bucket_works_in_a_child_forked_after_its_use(s3):
    code = """
        import os, sys
        from aioresilient.integrations.wandb import get_or_create_run_id_sync

        get_or_create_run_id_sync(sys.argv[1] + "/parent")
        if not os.fork():
            get_or_create_run_id_sync(sys.argv[1] + "/child", load_from=sys.argv[1] + "/parent")
            os._exit(0)
        os.wait()
    """
    done = run_python(code, s3.url)
    assert s3.get("child/wandb_id.txt") == s3.get("parent/wandb_id.txt"), done.stderr


@pytest.mark.parametrize("location", ["", "ftp://host/run", Path("s3://bucket/run")])
def test_a_place_that_is_neither_folder_nor_bucket_is_refused(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="give a folder"):
        get_or_create_run_id_sync(location)
    assert not os.listdir()
