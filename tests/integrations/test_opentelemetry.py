import asyncio
import contextlib

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from aioresilient import CircuitBreaker, RateLimit, fetch, retry, sync
from aioresilient._progress.process import all_transfers
from aioresilient._retry.events import listeners
from aioresilient._workers import machine
from aioresilient.errors import CircuitOpenError, NotFoundError
from aioresilient.integrations import opentelemetry
from aioresilient.testing import no_waits
from tests.support.data import MiB, blob
from tests.support.processes import run_python
from tests.support.scripts import Script

pytestmark = pytest.mark.one_loop


@pytest.fixture
def points(monkeypatch):
    """Instruments the process. Gives a metric's data points, by its name."""
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    monkeypatch.setattr(opentelemetry, "_recorder", None)
    for each in (MeterProvider(), provider, provider):
        opentelemetry.instrument(meter_provider=each)

    def points(name):
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        named = [metric for metric in scope.metrics if metric.name == f"aioresilient.{name}"]
        return [point for metric in named for point in metric.data.data_points]

    yield points
    listeners.clear()
    all_transfers.on_end.clear()


def span():
    return TracerProvider().get_tracer("test").start_as_current_span("request")


def test_retries_a_breaker_and_giving_up(points):
    policy = retry(name="search", attempts=2, breaker=CircuitBreaker(failures=2))
    with span() as current, no_waits():
        for _ in range(2):
            with contextlib.suppress(ConnectionError, CircuitOpenError):
                policy.call_sync(Script(*[ConnectionError("?signature=secret")] * 2))

    [retries], [delay], [change] = map(points, ("retries", "retry.delay", "breaker.changes"))
    assert retries.attributes == {"aioresilient.policy": "search", "error.type": "ConnectionError"}
    assert (retries.value, delay.count, change.attributes["aioresilient.state"]) == (1, 1, "open")
    assert sum(point.value for point in points("give_ups")) == 2
    kinds = [event.name.removeprefix("aioresilient.") for event in current.events]
    assert kinds == ["retry", "breaker", "give_up", "give_up"]
    assert current.events[0].attributes["aioresilient.delay"] == delay.sum > 0
    assert current.events[-1].attributes["aioresilient.reason"] == "breaker"
    assert "secret" not in current.to_json()


async def test_hedges_and_waits(points):
    delays = [600, 0]
    await retry(hedge_after=0.001).call(lambda: asyncio.sleep(delays.pop(0)))
    limited = retry(limit=RateLimit(concurrency=1))
    await asyncio.gather(*(limited.call(asyncio.sleep, 0.01) for _ in range(3)))
    assert [point.value for point in points("hedges")] == [1]
    assert [point.count for point in points("limit.wait")] == [2]


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_transfer_reports_to_its_callers_span(points, server, tmp_path, monkeypatch, workers):
    monkeypatch.setenv("AIORESILIENT_WORKERS", workers)
    monkeypatch.setattr(machine, "is_starved", lambda: True)
    url = server.put("/a", blob(MiB))
    server.refuse(503, times=1)
    with span() as current:
        sync.fetch(url, tmp_path / "a")
        with pytest.raises(NotFoundError):
            sync.fetch(server.url + "/absent", tmp_path / "b")

    retried, done, failed = (event.attributes for event in current.events)
    assert retried["aioresilient.policy"] == "transfer"
    assert done == {"aioresilient.bytes": MiB, "aioresilient.files": 1, "aioresilient.retries": 1}
    assert failed["error.type"] == "NotFoundError"
    assert [point.value for point in points("transfer.bytes")] == [MiB]
    assert [point.value for point in points("transfers")] == [1, 1]


async def test_shared_and_cached_bytes_count_once(points, hub, tmp_path):
    hub.add("org/model", {"a.bin": blob(MiB)})
    for _ in range(2):
        await asyncio.gather(*(fetch("hf://org/model/a.bin", tmp_path / "a") for _ in range(5)))
    assert [point.value for point in points("transfer.bytes")] == [MiB]


def test_a_global_provider_may_be_set_afterwards():
    done = run_python("""
        from opentelemetry.metrics import set_meter_provider
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from aioresilient import retry
        from aioresilient.integrations.opentelemetry import instrument

        instrument()
        set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
        retry(attempts=2, on_result=bool).call_sync(int, 1)
        print(reader.get_metrics_data().to_json())
    """)
    assert ('"aioresilient.retries"' in done.stdout, done.stderr) == (True, "")
