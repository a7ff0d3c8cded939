import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from tests.support.data import MiB, blob
from tests.support.environment import dead_url
from tests.support.models import MODEL, beginnings, held
from tests.support.processes import Child
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


class Service(Child):
    def __init__(self, model, upstream=None):
        arguments = ["--app-dir", EXAMPLES, "--port", 0, "--no-access-log", "service:app"]
        settings = {"MODEL": model, "UPSTREAM": upstream or dead_url()}
        super().__init__(["-m", "uvicorn", *arguments], env=settings)

    def __enter__(self):
        for line in self.stderr:
            if found := re.search(r"running on (http://\S+)", line):
                self.url = found[1]
                return self
        pytest.fail("uvicorn did not start")

    def get(self, route):
        return httpx2.get(self.url + route, timeout=60, verify=False)


def test_it_serves_while_it_downloads_stops_on_sigterm_and_resumes(hub):
    hub.add("org/model", MODEL)
    hub.refuse(503, when="/revision/", times=1)
    with held(hub.cdn, after=MiB), Service("org/model") as service:
        wait_until(lambda: service.get("/ready").json()["bytes_done"] > MiB)
        statuses = [service.get(route).status_code for route in ("/live", "/ready", "/config")]
        assert statuses == [200, 503, 503]
        assert re.match(r"download_retries_total\{.*\} [1-9]", service.get("/metrics").text)
        service.send_signal(signal.SIGTERM)
        _, log = service.communicate(timeout=30)
    assert "Application shutdown complete" in log
    assert all(line.startswith("INFO:") for line in log.splitlines())

    hub.reset()
    with Service("org/model") as service:
        wait_until(lambda: service.get("/ready").status_code == 200)
        assert service.get("/config").json() == {"model_type": "bert"}
    assert beginnings(hub) == 0


def test_a_model_that_cannot_be_had_fails_the_liveness_route(hub):
    with Service("org/missing") as service:
        wait_until(lambda: service.get("/live").status_code == 500)
        assert "org/missing" in service.get("/live").json()["error"]


@pytest.fixture
def gateway(hub, server):
    hub.add("org/model", {"config.json": "{}"})
    server.put("/search", b'{"hits": 1}')
    with Service("org/model", server.url) as service:
        yield service


def test_a_burst_is_served_through_failures_a_rate_limit_and_an_expired_token(gateway, server):
    def is_stale(request):
        return request.path == "/search" and request.headers.get("authorization") != "Bearer new"

    server.refuse(503, when=lambda request: request.query == {"q": "0"}, times=2)
    server.refuse(429, {"Retry-After": "0.1"}, when=lambda r: r.query == {"q": "1"}, times=2)
    server.refuse(401, when=is_stale)
    server.refuse(200, body=b"new", when="/token")
    with ThreadPoolExecutor(40) as callers:
        replies = list(callers.map(gateway.get, [f"/search?q={n}" for n in range(40)]))

    assert [reply.json() for reply in replies] == [{"hits": 1}] * 40
    assert len(server.matching("/token")) == 1
    assert 'upstream_events_total{kind="retry"}' in gateway.get("/metrics").text


def test_an_outage_opens_the_breaker_and_callers_are_told_when_to_return(gateway, server):
    server.refuse(503)
    assert gateway.get("/search?q=a").status_code in (502, 503)
    refused = gateway.get("/search?q=a")
    assert (refused.status_code, len(server.requests)) == (503, 5)
    assert 1 <= int(refused.headers["Retry-After"]) <= 30


def test_a_batch_goes_on_after_a_failure(gateway, server):
    server.refuse(404, when=lambda request: request.query == {"q": "absent"})
    lines = sorted(gateway.get("/batch?q=a&q=absent&q=b").text.splitlines())
    assert list(map(json.loads, lines)) == [{"error": "HTTPStatusError"}, {"hits": 1}, {"hits": 1}]


def test_a_stream_is_retried_until_its_first_chunk_and_closed_when_its_caller_goes(gateway, server):
    assert gateway.get("/export?q=a").json()["upstream"] == 404
    server.put("/export", blob(MiB))
    server.bend(drop=True, times=2)
    assert gateway.get("/export?q=a").content == blob(MiB)

    server.bend(stall_after=1000, when="/export")
    for _ in range(25):  # More than the limit has slots.
        with httpx2.stream("GET", gateway.url + "/export?q=a", timeout=60, verify=False) as reply:
            assert reply.status_code == 200
    wait_until(lambda: server.active == 0)
