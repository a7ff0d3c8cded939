"""Servers and proxies that dislike parallel requests. What one plain request gets, we get."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from aioresilient import Retry
from aioresilient.errors import AccessDeniedError, NotFoundError
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.kinds import (
    BRISK,
    NAME,
    client,
    download,
    download_all,
    kinds,
    manifest_of,
    split_at_once,
)
from tests.support.waiting import wait_until

CONTENT = blob(24 * MiB)
SMALL_FILES = {f"{n}.json": blob(20 * KiB, n) for n in range(60)}
with_and_without_digest = pytest.mark.parametrize("known", [True, False], ids=["digest", "bare"])


def large_file_at(base, known=True):
    return manifest_of({NAME: CONTENT}, bases=[base], size=known, digest=known)


def nginx_with(make_nginx, files, server, http):
    nginx = make_nginx(server, http)
    for name, content in files.items():
        (nginx.folder / "www" / name).write_bytes(content)
    return nginx


@with_and_without_digest
@pytest.mark.parametrize("lock", ["off", "on"])
def test_a_cold_nginx_cache_is_not_flooded(make_nginx, server, tmp_path, known, lock):
    server.put(NAME, CONTENT)
    server.bend(rate=30 * MiB)
    nginx = make_nginx(
        f"location / {{ proxy_pass {server.url}; proxy_cache all; proxy_cache_valid 200 1h;"
        f" proxy_cache_lock {lock}; }}",
        "proxy_cache_path cache keys_zone=all:1m;",
    )
    assert download(large_file_at(nginx.url, known), tmp_path) == CONTENT
    assert len(server.requests) <= 3


@with_and_without_digest
def test_squid_that_fetches_whole_files_is_not_flooded(
    make_squid, server, monkeypatch, tmp_path, known
):
    server.put(NAME, CONTENT)
    server.bend(rate=30 * MiB)
    monkeypatch.setenv("ALL_PROXY", make_squid("range_offset_limit none").url)
    assert download(large_file_at(server.url, known), tmp_path) == CONTENT
    assert [request.range for request in server.requests] in ([None], [None] * 2, [None] * 3)


@pytest.mark.parametrize("status", [403, 429, 503, 509])
@pytest.mark.parametrize("allowed", [1, 2])
def test_nginx_that_limits_connections_gives_every_file(make_nginx, tmp_path, status, allowed):
    files = {NAME: CONTENT, **SMALL_FILES}
    nginx = nginx_with(
        make_nginx,
        files,
        f"limit_conn each {allowed}; limit_conn_status {status}; limit_rate 60m;",
        "limit_conn_zone $binary_remote_addr zone=each:1m;",
    )
    assert read_tree(download_all(manifest_of(files, bases=[nginx.url]), tmp_path)) == files
    assert len(nginx.requests()) < len(files) + 60


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize(("rate", "burst"), [("1r/m", ""), ("5r/s", "burst=3 nodelay")])
def test_nginx_that_limits_requests_gives_the_file(make_nginx, tmp_path, status, rate, burst):
    nginx = nginx_with(
        make_nginx,
        {NAME: CONTENT},
        f"limit_req zone=each {burst}; limit_req_status {status}; limit_rate 40m;",
        f"limit_req_zone $binary_remote_addr zone=each:1m rate={rate};",
    )
    assert download(large_file_at(nginx.url), tmp_path, retry=Retry(attempts=None)) == CONTENT
    assert len(nginx.requests()) < 30


@with_and_without_digest
@pytest.mark.parametrize("status", [200, 400, 401, 404, 410])
@split_at_once
def test_a_third_connection_may_be_refused_in_any_way(server, tmp_path, status, known):
    server.put(NAME, CONTENT)
    server.bend(rate=30 * MiB)
    page = b"<html><title>Too many downloads</title></html>"
    refusal = server.refuse(
        status, {"Content-Type": "text/html"}, page, when=lambda _: server.active > 2
    )
    assert download(large_file_at(server.url, known), tmp_path) == CONTENT
    assert refusal.hits


@split_at_once
def test_requests_that_are_never_answered_count_as_refused(server, tmp_path):
    server.put(NAME, CONTENT)
    server.bend(rate=30 * MiB)

    def is_serving(_):
        return any(request.status and not request.finished for request in server.requests)

    silence, pushback = server.bend(delay=600, when=is_serving), []
    policy = Retry(
        attempts=None, backoff=BRISK, on_retry=lambda e: pushback.append(e.error.pushback)
    )
    assert download(large_file_at(server.url), tmp_path, retry=policy, read=0.3) == CONTENT
    assert silence.hits
    assert any(pushback)


def test_a_file_that_is_removed_midway_is_not_found_after_a_few_tries(server, tmp_path):
    server.put(NAME, CONTENT)
    server.bend(lambda *_: server.remove(NAME), cut_after=MiB, times=1)
    with pytest.raises(NotFoundError, match="404"):
        download(large_file_at(server.url), tmp_path)
    assert len(server.requests) < 25


def test_a_file_is_split_once_its_last_byte_has_come_promptly(server, tmp_path):
    server.put(NAME, CONTENT)
    server.bend(rate=2 * MiB)
    assert download(large_file_at(server.url), tmp_path) == CONTENT
    size, ranges = len(CONTENT), [request.range for request in server.requests]
    assert ranges[:2] == [(0, size), (size - 1, size)]
    assert server.peak >= 8


def test_under_a_rate_limit_a_file_is_split_if_one_request_falls_short(server, tmp_path):
    server.put(NAME, CONTENT)
    server.bend(rate=2 * MiB)
    assert download(large_file_at(server.url), tmp_path, max_rate="40M") == CONTENT
    assert server.peak >= 4


@kinds(large=True)
def test_with_one_connection_a_file_is_one_plain_request(kind, server, tmp_path):
    assert download(kind.serve(server), tmp_path, connections=1) == kind.content
    assert [(request.method, request.range) for request in server.requests] == [("GET", None)]


def test_with_one_connection_a_hub_file_is_one_redirect(hub, tmp_path):
    hub.add("org/model", {"model.safetensors": CONTENT})
    download_all("org/model", tmp_path, connections=1)
    requests = hub.matching("model.safetensors") + hub.cdn.requests
    assert [(request.method, request.range) for request in requests] == [("GET", None)] * 2


@kinds(large=True)
def test_a_server_that_forbids_ranges_gets_a_plain_request(kind, server, tmp_path):
    manifest, retries = kind.serve(server), []
    server.refuse(403, when=lambda request: request.range)
    policy = Retry(backoff=BRISK, on_retry=retries.append)
    assert download(manifest, tmp_path, retry=policy) == kind.content
    assert (len(server.requests), len(retries)) == (2, 1)


@kinds(large=True)
@pytest.mark.parametrize("fault", [500, 502, "drop", "page"])
def test_a_server_that_fails_on_ranges_gets_a_plain_request(kind, server, tmp_path, fault):
    manifest, ranged = kind.serve(server), {"when": lambda request: request.range}
    if fault == "drop":
        server.bend(drop=True, **ranged)
    elif fault == "page":
        server.refuse(200, {"Content-Type": "text/html"}, body=b"<title>Rejected", **ranged)
    else:
        server.refuse(fault, **ranged)
    assert download(manifest, tmp_path, retry=Retry(attempts=3, backoff=BRISK)) == kind.content


@pytest.mark.parametrize("failures", [2, 3])
@pytest.mark.parametrize("needs_ranges", [False, True])
def test_an_outage_is_not_taken_for_a_lack_of_ranges(server, tmp_path, failures, needs_ranges):
    server.put(NAME, CONTENT)
    server.refuse(500, times=failures)
    server.refuse(400, when=lambda request: needs_ranges and not request.range)
    server.bend(stall_after=MiB, when=lambda request: not request.range)
    assert download(large_file_at(server.url), tmp_path, read=600) == CONTENT


@pytest.mark.parametrize("status", [403, 503])
def test_a_file_waits_for_as_long_as_another_has_the_only_connection(server, tmp_path, status):
    files = {name: blob(100 * KiB, name) for name in ("first.bin", "second.bin")}
    for name, content in files.items():
        server.put(name, content)
    begun, go_on = threading.Event(), threading.Event()
    server.bend(stall_after=KiB, until=go_on, when="first")
    server.refuse(status, when="second", times=12)
    server.bend(lambda *_: begun.wait(60), when="second")
    with client(retry=Retry(attempts=3, backoff=BRISK)) as made:
        job = made.start_prefetch(manifest_of(files, bases=[server.url]), tmp_path, timeout=60)
        wait_until(lambda: job.progress.bytes_done)
        begun.set()
        wait_until(lambda: job.done() or job.progress.files_done)
        go_on.set()
        assert read_tree(job.result()) == files


def test_a_policy_of_one_attempt_gets_the_denial_and_no_second_request(server, tmp_path):
    server.refuse(403)
    with pytest.raises(AccessDeniedError, match="403"):
        download(large_file_at(server.url), tmp_path, retry=Retry(attempts=1))
    assert len(server.requests) == 1


def test_one_forbidden_file_among_many_is_denied_after_a_few_tries(server, tmp_path):
    for name, content in SMALL_FILES.items():
        server.put(name, content)
    server.refuse(403, when="/59.json")
    with pytest.raises(AccessDeniedError, match=r"59\.json answered HTTP 403; check"):
        download_all(manifest_of(SMALL_FILES, bases=[server.url]), tmp_path)
    assert len(server.matching("/59.json")) < 15


@pytest.mark.parametrize("late", [{"delay": 0.7}, {"stall_after": 0}], ids=["head", "body"])
def test_the_limit_on_connecting_does_not_cut_off_a_slow_first_byte(server, tmp_path, late):
    server.put(NAME, b"content")

    def think(request, reply):
        reply.until = threading.Event()
        threading.Timer(0.7, reply.until.set).start()

    server.bend(think, **late)
    assert download(f"{server.url}/{NAME}", tmp_path, read=0.2, first_reply=0.3) == b"content"
    assert len(server.requests) <= 3


class FourWorkers(HTTPServer):
    """Each worker serves one connection until that closes."""

    request_queue_size = 256

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.server.paths.append(self.path)
            body = SMALL_FILES[self.path[1:]]
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.workers, self.paths = ThreadPoolExecutor(4), []

    def process_request(self, request, address):
        self.workers.submit(super().process_request, request, address)


def test_idle_connections_give_their_workers_to_those_that_wait(tmp_path, monkeypatch):
    monkeypatch.setattr("aioresilient._http.native.pool.IDLE_SECONDS", 600)
    with FourWorkers() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        manifest = manifest_of(SMALL_FILES, bases=[f"http://127.0.0.1:{server.server_port}"])
        try:
            folder = download_all(manifest, tmp_path, retry=Retry(attempts=1))
        finally:
            server.shutdown()
    assert read_tree(folder) == SMALL_FILES
    assert len(server.paths) == len(SMALL_FILES)
