import re
import signal
from pathlib import Path

import httpx2
import pytest

from tests.support.data import MiB
from tests.support.models import MODEL, beginnings, held
from tests.support.processes import Child
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


class Service(Child):
    def __init__(self, model):
        arguments = ["--app-dir", EXAMPLES, "--port", 0, "--no-access-log", "service:app"]
        super().__init__(["-m", "uvicorn", *arguments], env={"MODEL": model})

    def __enter__(self):
        for line in self.stderr:
            if found := re.search(r"running on (http://\S+)", line):
                self.url = found[1]
                return self
        pytest.fail("uvicorn did not start")

    def get(self, route):
        return httpx2.get(self.url + route, timeout=30)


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
