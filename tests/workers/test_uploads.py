"""An upload moves to a worker before it begins, and keeps its promises there."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from aioresilient._workers import supervisor
from aioresilient.errors import AccessDeniedError
from tests.support.data import MiB
from tests.support.kinds import client
from tests.support.object_store import is_complete, is_part, is_write
from tests.support.uploads import FILES, URL, get, put, write_files
from tests.support.waiting import wait_until
from tests.support.workers import needs_proc, workers_of

pytestmark = needs_proc


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "source", FILES)


@pytest.mark.usefixtures("unstarved")
@pytest.mark.parametrize(("large", "workers"), [(MiB, 1), (supervisor.LARGE, 0)])
def test_only_a_large_one_moves_and_neither_lists_twice(large, workers, store, hub, monkeypatch):
    monkeypatch.setattr(supervisor, "LARGE", large)
    hub.add("org/model", FILES)
    seen = []
    with client() as made:
        manifest = asyncio.run(made.upload("org/model", URL, progress=seen.append))
        assert len(workers_of()) == workers
    assert [entry.path for entry in manifest.files] == sorted(FILES)
    assert (len(hub.matching("/revision/")), len(hub.matching("/tree/"))) == (1, 1)
    assert (seen[-1].bytes_done, seen[-1].files_done) == (sum(map(len, FILES.values())), len(FILES))
    assert get() == FILES


@pytest.mark.usefixtures("starved")
def test_a_starved_one_outlives_its_worker_and_sends_no_part_twice(store, folder):
    held = store.reject(500, "InternalError", {"Retry-After": 30}, when=is_complete, times=1)
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(put, folder)
        wait_until(lambda: held.hits)
        [worker] = workers_of()
        os.kill(worker, signal.SIGKILL)
        upload.result()
    assert len(store.matching(is_part)) == 3
    assert not store.uploads
    assert get() == FILES


@pytest.mark.usefixtures("starved")
def test_its_failure_and_its_timeout_reach_the_caller(store, folder):
    store.reject(403, "AccessDenied", when=is_write)
    with pytest.raises(AccessDeniedError, match="may write"):
        put(folder)
    store.unbend()
    store.reject(503, "SlowDown", when=is_part)
    with pytest.raises(TimeoutError, match=r"timeout of 1\.5 s"):
        put(folder, timeout=1.5)
