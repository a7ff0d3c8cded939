"""Connections that go silent, trickle, break or are refused."""

import errno
import itertools
import threading
import time

import pytest

from aioresilient import Retry
from aioresilient._model.settings import Settings
from aioresilient._tasks.loop import run_blocking
from aioresilient.errors import UnavailableError
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.environment import dead_url
from tests.support.kinds import (
    BRISK,
    NAME,
    brisk,
    client,
    download,
    download_all,
    every_kind,
    kinds,
    manifest_of,
    split_at_once,
)
from tests.support.listener import Listener
from tests.support.messages import ignore_range
from tests.support.waiting import wait_until


def reaches_the_end(kind):
    return lambda request: request.range is None or request.range[1] >= len(kind.content)


def stall_near_the_end(request, reply):
    reply.stall_after = len(reply.body) - 1000


def test_the_default_limits_are_those_of_the_docs():
    settings = Settings()
    assert (settings.timeouts.read, settings.timeouts.first_reply, settings.policy.timeout) == (
        4,
        15,
        120,
    )
    assert settings.policy.attempts is None


@every_kind
@split_at_once
def test_a_silent_connection_is_replaced_for_the_missing_bytes(kind, server, tmp_path):
    manifest = kind.serve(server)
    stall = server.bend(stall_near_the_end, when=reaches_the_end(kind), times=1)
    assert download(manifest, tmp_path, read=0.2) == kind.content
    assert stall.hits == 1
    assert server.requests[-1].sent < 2000


@kinds(large=False, size=True, digest=True)
def test_a_pause_of_our_own_process_is_not_taken_for_a_silent_server(kind, server, tmp_path):
    server.bend(rate=40 * KiB)

    async def pause():
        time.sleep(1.5)

    with client(read=1) as made:
        job = made.start_prefetch(kind.serve(server), tmp_path)
        wait_until(lambda: job.progress.bytes_done)
        run_blocking(pause)
        assert (job.result() / NAME).read_bytes() == kind.content
    assert (job.progress.retries, len(server.requests)) == (0, 1)


@kinds(digest=True)
def test_a_request_that_is_never_answered_is_made_again(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(delay=600, when=reaches_the_end(kind), times=1)
    assert download(manifest, tmp_path, read=0.2) == kind.content


def test_a_server_that_thinks_for_longer_than_the_silence_is_waited_for(server, tmp_path):
    server.put(NAME, b"content")
    server.bend(delay=0.5)
    manifest = manifest_of({NAME: b"content"}, bases=[server.url])
    assert download(manifest, tmp_path, read=0.1) == b"content"
    assert len(server.requests) <= 4


@pytest.mark.parametrize("trickling", [0, 1, 3])
@split_at_once
def test_a_trickling_connection_is_relieved_and_not_used_again(server, tmp_path, trickling):
    content, numbers, seen = blob(16 * MiB), itertools.count(), {}
    server.put(NAME, content)

    def trickles(request):
        seen[number := next(numbers)] = request
        return number == trickling

    server.bend(rate=20 * KiB, when=trickles)
    assert download(manifest_of({NAME: content}, bases=[server.url]), tmp_path) == content
    slow = seen[trickling]
    assert slow.sent < 100 * KiB
    assert [r for r in server.requests if r.connection == slow.connection][-1] is slow
    assert server.bytes_sent < 1.1 * len(content)


def test_a_small_file_is_taken_off_a_trickling_connection(server, tmp_path):
    files = {"small.bin": blob(200 * KiB), "large.bin": blob(12 * MiB)}
    for path, content in files.items():
        server.put(path, content)
    server.bend(rate=2 * KiB, when="small", times=1)
    assert read_tree(download_all(manifest_of(files, bases=[server.url]), tmp_path)) == files
    assert server.matching("small")[0].sent < 50 * KiB


@kinds(lambda kind: kind.size == kind.digest != kind.validator or (not kind.large and kind.size))
@split_at_once
def test_a_slow_transfer_outlasts_every_limit(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(rate=2 * MiB if kind.large else 100 * KiB)
    limits = {"read": 0.5, "first_reply": 0.5, "retry": brisk(timeout=0.5)}
    assert download(manifest, tmp_path, **limits) == kind.content
    assert server.bytes_sent < 1.2 * len(kind.content)


@every_kind
@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@split_at_once
def test_replies_that_are_all_cut_short_add_up(kind, server, tmp_path, framing):
    manifest = kind.serve(server)
    server.bend(cut_after=len(kind.content) // 20, framing=framing)
    two_in_a_row = Retry(attempts=2, backoff=BRISK)
    assert download(manifest, tmp_path, retry=two_in_a_row) == kind.content
    assert server.bytes_sent < 1.1 * len(kind.content)


@kinds(large=False)
def test_a_cut_that_always_comes_at_one_byte_is_given_up(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(ignore_range, cut_after=50 * KiB)
    with pytest.raises(UnavailableError, match="cut short"):
        download(manifest, tmp_path, retry=Retry(attempts=3, backoff=BRISK))
    assert len(server.requests) <= 6
    assert read_tree(tmp_path) == {}


@every_kind
@pytest.mark.parametrize("announced", [False, True])
def test_connections_that_are_not_kept_alive_cost_no_backoff(kind, server, tmp_path, announced):
    manifest = kind.serve(server)
    server.bend(close=True, headers={"Connection": "close"} if announced else {})
    never_again = Retry(attempts=1)
    assert download(manifest, tmp_path, retry=never_again, connections=1) == kind.content


@every_kind
@pytest.mark.parametrize("fault", [500, 502, 503, 504, "drop"])
def test_a_run_of_failures_is_ridden_out(kind, server, tmp_path, fault):
    manifest = kind.serve(server)
    server.bend(drop=True, times=5) if fault == "drop" else server.refuse(fault, times=5)
    assert download(manifest, tmp_path) == kind.content


@kinds(large=True)
@split_at_once
def test_a_restart_of_the_server_loses_nothing(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(rate=8 * MiB)

    def restart():
        while server.bytes_sent < 3 * MiB:
            time.sleep(0.005)
        server.stop()
        time.sleep(0.2)
        server.start()

    restarter = threading.Thread(target=restart, daemon=True)
    restarter.start()
    assert download(manifest, tmp_path) == kind.content
    restarter.join()
    assert server.bytes_sent < 1.2 * len(kind.content)


@split_at_once
def test_a_host_that_is_down_sees_one_retry_a_file_with_jitter(server, tmp_path):
    content = blob(32 * MiB)
    server.put(NAME, content)
    server.refuse(500, when=lambda request: request.range[0] >= 4 * MiB)
    delays, asked = set(), []

    def note(event):
        if event.attempt > 1:  # Many ranges fail once, and one of them goes on.
            delays.add(event.delay)
            asked.append(len(server.requests))

    policy = Retry(attempts=8, backoff=BRISK, on_retry=note)
    with pytest.raises(UnavailableError) as caught:
        download(manifest_of({NAME: content}, bases=[server.url]), tmp_path, retry=policy)
    assert str(caught.value) == (
        f"gave up on {server.url}/{NAME}, which answered HTTP 500; run again later, which resumes"
    )
    assert len(delays) == len(asked) >= 6
    assert len(server.requests) - asked[-5] == 5


@pytest.mark.parametrize("refusal", ["drop", 429, 503])
def test_a_server_that_allows_two_connections_is_read_on_two(server, tmp_path, refusal):
    content = blob(24 * MiB)
    server.put(NAME, content)
    server.bend(rate=40 * MiB)

    def crowded(request):
        return sum(not r.finished and r.status in (None, 206) for r in server.requests) > 2

    if refusal == "drop":
        server.bend(drop=True, when=crowded)
    else:
        server.refuse(refusal, when=crowded)
    manifest = manifest_of({NAME: content}, bases=[server.url])
    assert download(manifest, tmp_path, retry=Retry(attempts=3, backoff=BRISK)) == content
    assert len(server.requests) < 200


@pytest.mark.parametrize("source", ["{}/file.bin", "org/model"])
def test_a_host_that_never_accepts_a_connection_is_given_up_early(tmp_path, monkeypatch, source):
    url = dead_url()
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.1")
    limits = {"read": 0.1, "first_reply": 0.4, "retry": brisk(timeout=600)}
    with pytest.raises(UnavailableError, match=f"^gave up on {url}.*; it never answered, so check"):
        download(source.format(url), tmp_path, endpoint=url, **limits)


@pytest.mark.parametrize("source", ["{}/file.bin", "org/model"])
def test_a_host_that_accepts_and_stays_silent_gets_the_policys_time(server, tmp_path, source):
    server.bend(delay=600)
    limits = {"read": 0.3, "first_reply": 0.01, "retry": brisk(timeout=1)}
    with pytest.raises(UnavailableError, match=f"^gave up on {server.url}.*; run again later"):
        download(source.format(server.url), tmp_path, endpoint=server.url, **limits)
    assert len(server.requests) <= 3


@pytest.mark.parametrize("mirrors", [1, 2, 3])
@split_at_once
def test_places_that_all_fall_silent_are_given_up(make_server, tmp_path, mirrors):
    content, servers = blob(16 * MiB), [make_server() for _ in range(mirrors)]
    for server in servers:
        server.put(NAME, content)
        server.bend(stall_after=0, when=lambda request: request.range[0] >= 4 * MiB)
    manifest = manifest_of({NAME: content}, bases=[server.url for server in servers])
    with pytest.raises(UnavailableError, match=r"was silent for .*; run again later"):
        download(manifest, tmp_path, read=0.1, retry=brisk(timeout=0.5))
    for server in servers:
        server.unbend()
    assert download(manifest, tmp_path) == content
    assert sum(server.bytes_sent for server in servers) < 1.1 * len(content)


class Closes(Listener):
    def converse(self, sock, number):
        sock.recv(65536)


def test_a_plain_port_that_closes_on_https_is_not_said_never_to_answer(tmp_path):
    with Closes() as plain, pytest.raises(UnavailableError, match=r"handshake\); .* write http:"):
        download(f"https://127.0.0.1:{plain.port}/{NAME}", tmp_path, retry=Retry(attempts=1))


def test_a_lack_of_descriptors_is_not_blamed_on_the_network(server, tmp_path, monkeypatch):
    async def refuse(info):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("aioresilient._http.native.connector._connect", refuse)
    with pytest.raises(UnavailableError, match=r"open files\); close some.*`ulimit -n`$"):
        download(server.put(NAME, b"content"), tmp_path, retry=Retry(attempts=1))
