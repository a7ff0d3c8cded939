import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from aioresilient import Client, retry, sync
from aioresilient.errors import NotFoundError
from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.models import MODEL, WEIGHTS, beginnings, held
from tests.support.processes import run_python, start_python
from tests.support.waiting import wait_until


def test_fetch_blocks_and_raises_as_the_async_call_does(server, tmp_path):
    url = server.put("/a.bin", b"content")
    assert sync.fetch(url, tmp_path, sha256=sha256(b"content")).read_bytes() == b"content"
    with pytest.raises(NotFoundError):
        sync.fetch(f"{server.url}/missing.bin", tmp_path)


async def test_it_works_inside_a_running_loop(hub):
    hub.add("org/model", MODEL)
    assert read_tree(sync.prefetch("org/model")) == MODEL


def test_threads_share_one_transfer(hub):
    hub.add("org/model", MODEL)
    with ThreadPoolExecutor(8) as pool:
        [folder] = set(pool.map(sync.prefetch, ["org/model"] * 8))
    assert read_tree(folder) == MODEL
    assert hub.file_bytes(WEIGHTS) <= 1.05 * len(MODEL[WEIGHTS])


def test_on_the_io_thread_it_is_refused_instead_of_deadlocking(server, tmp_path, caplog):
    url = server.put("/a.bin", b"content")
    server.refuse(500, times=1)
    policy = retry(on_retry=lambda event: sync.fetch(url, tmp_path / "inner"))
    with Client(retry=policy) as client:
        assert client.start_prefetch(url, tmp_path).result(30).read_bytes() == b"content"
    assert "I/O thread" in caplog.text


def test_a_forked_child_uses_the_parents_clients_and_leaves_them_working(hub, tmp_path):
    hub.add("org/model", MODEL)
    done = run_python(
        """
        import gc, os, sys
        from aioresilient import Client, sync

        client = Client()
        def download(name):
            sync.prefetch("org/model", f"{name}-default", timeout=30)
            client.start_prefetch("org/model", f"{name}-own").result(30)

        download("before")
        if (child := os.fork()) == 0:
            download("child")
            client.close()
            gc.collect()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        download("after")
        """,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    folders = [path for path in tmp_path.iterdir() if not path.name.startswith(".")]
    assert [read_tree(folder) for folder in folders] == [MODEL] * 6


@pytest.mark.parametrize(
    "call", ["sync.prefetch('org/model')", "asyncio.run(prefetch('org/model'))"]
)
def test_ctrl_c_cancels_and_the_next_call_resumes(hub, call):
    weights = blob(3 * MiB)
    hub.add("org/model", {WEIGHTS: weights})
    listen = "progress=lambda p: p.bytes_done >= 1 << 20 and print(flush=True)"
    code = f"import asyncio; from aioresilient import prefetch, sync; {call}"
    with held(hub.cdn, after=MiB), start_python(code.replace("')", f"', {listen})")) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        _, stderr = child.communicate(timeout=30)
        wait_until(lambda: hub.cdn.active == 0)
    assert stderr.rstrip().endswith("KeyboardInterrupt")
    hub.reset()
    assert read_tree(sync.prefetch("org/model")) == {WEIGHTS: weights}
    assert beginnings(hub) == 0


@pytest.mark.parametrize(
    "call", ["sync.prefetch(url)", "start_prefetch(url).result()", "list(start_prefetch(url))"]
)
def test_a_ctrl_c_that_lands_in_another_thread_ends_the_wait(hub, call):
    hub.add("org/model", {WEIGHTS: blob(3 * MiB)})
    code = f"""
        import signal, sys, threading
        from aioresilient import start_prefetch, sync

        def interrupt():
            sys.stdin.readline()
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        url = "org/model"
        {call}
    """
    with held(hub.cdn, after=0), start_python(code) as child:
        wait_until(lambda: hub.cdn.active)
        _, stderr = child.communicate("\n", timeout=20)
    assert stderr.rstrip().endswith("KeyboardInterrupt")
