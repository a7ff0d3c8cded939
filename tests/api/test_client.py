import asyncio
import contextvars
import gc
import logging
import threading
import time

import httpx2
import pytest

from aioresilient import Backoff, Client, fetch, prefetch, retry
from aioresilient.errors import IntegrityError, NotFoundError, UnavailableError
from tests.support.data import KiB, MiB, blob, read_tree, sha256
from tests.support.environment import dead_url
from tests.support.models import MODEL, held
from tests.support.processes import run_python
from tests.support.waiting import async_wait_until, wait_until

pytestmark = pytest.mark.one_loop

DATA = blob(300 * KiB)
QUICK = Backoff(initial=0.01, maximum=0.01)


@pytest.fixture
def url(server):
    return server.put("/files/data.bin", DATA)


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        (None, "data.bin"),
        ("named.dat", "named.dat"),
        ("new/deep/named.dat", "new/deep/named.dat"),
        ("new/", "new/data.bin"),
        ("there", "there/data.bin"),
    ],
)
async def test_to_names_the_file_unless_it_is_a_folder(url, tmp_path, monkeypatch, to, expected):
    (tmp_path / "there").mkdir()
    monkeypatch.chdir(tmp_path)
    path = await fetch(url, to)
    assert path == tmp_path / expected
    assert path.read_bytes() == DATA


async def test_fetch_checks_a_digest_as_it_was_pasted(url, tmp_path):
    path = await fetch(url, tmp_path / "right", sha256=f" {sha256(DATA).upper()}\n")
    assert path.read_bytes() == DATA
    with pytest.raises(IntegrityError, match=sha256(DATA)):
        await fetch(url, tmp_path / "wrong", sha256=sha256(b"other"))
    assert not (tmp_path / "wrong").exists()


async def test_a_list_of_sources_gives_a_list_each_under_its_own_name(hub, url, tmp_path):
    hub.add("org/model", MODEL)
    model, file = await prefetch(["org/model", url], tmp_path)
    assert (model, file) == (tmp_path / "model", tmp_path / "data.bin")
    assert (read_tree(model), file.read_bytes()) == (MODEL, DATA)
    assert await prefetch(["org/model"], tmp_path / "one") == [tmp_path / "one/model"]
    assert await prefetch([], tmp_path) == []


async def test_several_sources_are_resolved_at_once(hub, tmp_path):
    for name in "abc":
        hub.add(f"org/{name}", {"config.json": name})
    together = threading.Barrier(3, timeout=20)
    hub.bend(lambda *_: together.wait(), when="/revision/", times=3)
    await prefetch(["org/a", "org/b", "org/c"], tmp_path)
    assert not together.broken


async def test_several_failures_are_one_plain_error(hub, server, tmp_path):
    with pytest.raises(NotFoundError):
        await prefetch([f"{server.url}/a.bin", f"{server.url}/b.bin"], tmp_path)


async def test_a_relative_path_starts_where_the_call_was_made(server, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with held(server):
        task = asyncio.create_task(fetch(url, "data.bin"))
        await async_wait_until(lambda: server.bytes_sent)
        monkeypatch.chdir("/")
    assert await task == tmp_path / "data.bin"


async def test_headers_go_to_their_origin_alone(server, make_server, url, tmp_path):
    front = make_server()
    front.refuse(302, {"Location": url})
    async with Client(headers={f"{front.url.upper()}/": {"X-Client": "one\n"}}) as client:
        await client.fetch(f"{front.url}/data.bin", tmp_path, headers={"X-Call": "two"})
    assert {(r.headers["X-Client"], r.headers["X-Call"]) for r in front.requests} == {
        ("one", "two")
    }
    assert not [r for r in server.requests if "X-Client" in r.headers or "X-Call" in r.headers]


async def test_a_calls_header_replaces_the_clients_in_any_letter_case(server, url, tmp_path):
    async with Client(headers={server.url: {"X-Key": "client"}}) as client:
        await client.fetch(url, tmp_path, headers={"x-key": "call"})
        await client.fetch(url, tmp_path / "again")
    assert [request.headers["X-Key"] for request in server.requests] == ["call", "client"]


async def test_a_foreseen_error_comes_without_the_engines_frames(server, tmp_path):
    with pytest.raises(NotFoundError) as caught:
        await fetch(f"{server.url}/gone.bin", tmp_path)
    assert len(caught.traceback) <= 3


async def test_endpoint_wins_over_the_environment(hub, make_hub):
    other = make_hub()
    other.add("org/model", MODEL)
    async with Client(endpoint=f"{other.url}/") as client:
        assert read_tree(await client.prefetch("org/model")) == MODEL
    assert not hub.requests


async def test_connections_bounds_the_requests_of_all_calls_together(server, tmp_path):
    urls = [server.put(f"/{n}.bin", blob(100 * KiB, n)) for n in range(12)]
    server.bend(delay=0.03)
    async with Client(connections=3) as client:
        await asyncio.gather(*(client.fetch(url, tmp_path) for url in urls))
    assert server.connections <= 3


async def test_max_rate_holds_for_all_calls_together(server, tmp_path):
    urls = [server.put(f"/{n}.bin", blob(MiB, n)) for n in range(3)]
    async with Client(max_rate="2M") as client:
        began = time.monotonic()
        await asyncio.gather(*(client.fetch(url, tmp_path) for url in urls))
    assert time.monotonic() - began > 1
    assert server.bytes_sent <= 1.1 * 3 * MiB  # A stream that rests is not taken for a slow one.


async def test_one_calls_max_rate_slows_no_other_and_leaves_no_connection(
    server, make_server, url, tmp_path
):
    slow_server = make_server()
    slow_url = slow_server.put("/slow.bin", blob(3 * MiB))
    slow = asyncio.create_task(fetch(slow_url, tmp_path, max_rate="10k"))
    await async_wait_until(lambda: slow_server.bytes_sent)
    await fetch(url, tmp_path, timeout=20)
    assert not slow.done()
    slow.cancel()
    await asyncio.wait([slow])
    await fetch(slow_url, tmp_path, max_rate="1G")
    await async_wait_until(lambda: slow_server.open_connections == 0, 5)


async def test_a_policy_sets_the_attempts_and_hears_of_each_retry(server, url, tmp_path):
    server.refuse(500)
    events = []
    async with Client(retry=retry(attempts=3, backoff=QUICK, on_retry=events.append)) as client:
        with pytest.raises(UnavailableError, match="500"):
            await client.fetch(url, tmp_path)
    assert [event.attempt for event in events] == [1, 2]
    assert len(server.requests) == 3


async def test_a_policys_attempts_count_from_the_last_new_byte(server, url, tmp_path):
    server.bend(cut_after=50 * KiB)
    async with Client(retry=retry(attempts=2, backoff=QUICK)) as client:
        assert (await client.fetch(url, tmp_path)).read_bytes() == DATA


async def test_a_transport_is_made_once_off_the_callers_thread(tmp_path):
    threads = []

    def make():
        threads.append(threading.current_thread())
        return httpx2.MockTransport(lambda request: httpx2.Response(200, content=DATA))

    async with Client(transport=make) as client:
        for name in "ab":
            path = await client.fetch(f"{dead_url()}/{name}.bin", tmp_path)
            assert path.read_bytes() == DATA
    assert len(threads) == 1
    assert threads != [threading.current_thread()]


async def test_timeout_is_the_built_in_error(server, url, tmp_path):
    with held(server), pytest.raises(TimeoutError):
        await fetch(url, tmp_path, timeout=0.2)


async def test_closing_ends_running_calls_with_an_error_and_refuses_new_ones(server, url, tmp_path):
    with held(server):
        async with Client() as client:
            call = asyncio.create_task(client.fetch(url, tmp_path))
            await async_wait_until(lambda: server.bytes_sent)
        await async_wait_until(lambda: server.open_connections == 0, 5)
        with pytest.raises(RuntimeError, match="closed"):
            await call
    with pytest.raises(RuntimeError, match="closed"):
        await client.fetch(url, tmp_path)
    await client.aclose()


def test_a_dropped_client_closes_its_connections(server, url, tmp_path):
    client = Client()
    asyncio.run(client.fetch(url, tmp_path))
    assert server.open_connections == 1
    del client
    gc.collect()
    wait_until(lambda: server.open_connections == 0, 3)


def test_one_client_serves_one_loop_after_another_on_one_connection(server, url, tmp_path):
    with Client() as client:
        for name in "ab":
            assert asyncio.run(client.fetch(url, tmp_path / name)).read_bytes() == DATA
    assert server.connections == 1


def test_logs_and_retry_events_carry_the_callers_context(
    server, url, tmp_path, caplog, monkeypatch
):
    request_id = contextvars.ContextVar("request_id", default=None)
    in_logs, in_events = [], []
    caplog.set_level(logging.DEBUG, "aioresilient")
    monkeypatch.setattr(caplog.handler, "emit", lambda record: in_logs.append(request_id.get()))
    policy = retry(backoff=QUICK, on_retry=lambda event: in_events.append(request_id.get()))
    with Client(retry=policy) as client:
        for name in ("first", "second"):
            server.refuse(500, times=1)
            request_id.set(name)
            client.start_prefetch(url, tmp_path / name).result()
    assert in_events == ["first", "second"]
    assert set(in_logs) == {"first", "second"}


def test_it_is_quiet_by_default_and_installs_nothing(hub):
    hub.add("org/model", MODEL)
    hub.cdn.refuse(500, times=1)
    done = run_python("""
        import asyncio, logging, signal, warnings
        warnings.filterwarnings("ignore", "'asyncio.get_event_loop_policy'", module="__main__")
        def state():
            handlers = logging.root.handlers + logging.getLogger("aioresilient").handlers
            signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            return handlers, signals, type(asyncio.get_event_loop_policy())
        before = state()
        from aioresilient import sync
        sync.prefetch("org/model")
        assert state() == before
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
