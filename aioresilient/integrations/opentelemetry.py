"""OpenTelemetry metrics and span events, for every policy and transfer of the process."""

from collections.abc import Iterator

from aioresilient import __version__
from aioresilient._progress.process import all_transfers
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._retry.events import PolicyEvent, listeners
from aioresilient._retry.replies import status_of

try:
    from opentelemetry import metrics, trace
except ImportError as error:
    raise ImportError("Install this first: pip install 'aioresilient[opentelemetry]'") from error

__all__ = ["instrument"]

_Attributes = dict[str, str | int | float]

_COUNTERS = {
    "retry": ("retries", "Attempts that failed and are tried again"),
    "hedge": ("hedges", "Attempts started beside a slow one"),
    "give_up": ("give_ups", "Calls that a limit or an open breaker ended"),
    "breaker": ("breaker.changes", "Changes of a circuit breaker's state"),
}
_DELAYS = {
    "retry": ("retry.delay", "The wait before a retry"),
    "wait": ("limit.wait", "Time spent in the queue of a rate limit"),
}
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600)


class _Recorder:
    def __init__(self, provider: metrics.MeterProvider) -> None:
        self.provider = provider
        meter = provider.get_meter("aioresilient", __version__)
        self._counters = {
            kind: meter.create_counter(f"aioresilient.{name}", description=text)
            for kind, (name, text) in _COUNTERS.items()
        }
        self._delays = {
            kind: meter.create_histogram(
                f"aioresilient.{name}", "s", text, explicit_bucket_boundaries_advisory=_BUCKETS
            )
            for kind, (name, text) in _DELAYS.items()
        }
        self._transfers = meter.create_counter(
            "aioresilient.transfers", description="Downloads and uploads that have ended"
        )
        # Observed when metrics are collected: to record each read would slow a fast link.
        self._received_before = all_transfers.received
        meter.create_observable_counter(
            "aioresilient.transfer.bytes", [self._received], "By", "Bytes read from sources"
        )

    def on_event(self, event: PolicyEvent) -> None:
        labels = {"aioresilient.policy": event.name, **_describe(event.error)}
        if event.reason is not None:
            labels["aioresilient.reason"] = event.reason
        if event.state is not None:
            labels["aioresilient.state"] = event.state
        details: _Attributes = {"attempt": event.attempt, "elapsed": event.elapsed}
        if event.kind in self._counters:
            self._counters[event.kind].add(1, labels)
        if event.kind in self._delays:
            self._delays[event.kind].record(event.delay, labels)
            details["delay"] = event.delay
        _add_span_event(event.kind, labels, details)

    def on_transfer_end(self, tracker: ProgressTracker, error: BaseException | None) -> None:
        labels, progress = _describe(error), tracker.snapshot()
        self._transfers.add(1, labels)
        details: _Attributes = {
            "bytes": progress.bytes_done,
            "files": progress.files_done,
            "retries": progress.retries,
        }
        _add_span_event("transfer", labels, details)

    def _received(self, options: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
        yield metrics.Observation(all_transfers.received - self._received_before)


def _describe(error: BaseException | None) -> _Attributes:
    """Never its text, which may hold a signed URL and would make a series of each message."""
    if error is None:
        return {}
    labels: _Attributes = {"error.type": type(error).__name__}
    if status := status_of(error):
        labels["http.response.status_code"] = status
    return labels


def _add_span_event(kind: str, labels: _Attributes, details: _Attributes) -> None:
    if (span := trace.get_current_span()).is_recording():
        own = {f"aioresilient.{name}": value for name, value in details.items()}
        span.add_event(f"aioresilient.{kind}", labels | own)


_recorder: _Recorder | None = None


def instrument(*, meter_provider: metrics.MeterProvider | None = None) -> None:
    """Record every policy's events and every transfer, as metrics and on the current span.

    It uses the global meter provider, even one that is set later, unless it is given another.
    A second call replaces the first, so nothing is counted twice.
    """
    global _recorder
    provider = meter_provider or metrics.get_meter_provider()
    if _recorder is not None:
        if _recorder.provider is provider:
            return
        listeners.remove(_recorder.on_event)
        all_transfers.on_end.remove(_recorder.on_transfer_end)
    _recorder = _Recorder(provider)
    listeners.append(_recorder.on_event)
    all_transfers.on_end.append(_recorder.on_transfer_end)
