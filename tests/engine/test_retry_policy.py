"""Every repeat of a request asks the user's policy."""

import asyncio

import pytest

from aioresilient import Backoff, CircuitBreaker, Retry, RetryBudget
from aioresilient._engine.engine import Engine
from aioresilient._model.events import FilesListed
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.tracker import ProgressTracker
from aioresilient.errors import IntegrityError, UnavailableError
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.kinds import BRISK, NAME, download, manifest_of, split_at_once
from tests.support.messages import corrupt

LARGE, SMALL = blob(16 * MiB), blob(100 * KiB)


def serve(content, *servers):
    return manifest_of({NAME: content}, urls=[server.put(NAME, content) for server in servers])


def is_later_range(request):
    return request.range[0] > 0


FAULTS = {
    "one range among others": (LARGE, lambda s: s.refuse(500, when=is_later_range, times=1)),
    "a range that is cut": (LARGE, lambda s: s.bend(cut_after=100 * KiB, times=1)),
    "a small file": (SMALL, lambda s: s.refuse(500, times=1)),
    "a small file that is cut": (SMALL, lambda s: s.bend(cut_after=KiB, times=1)),
    "wrong bytes": (SMALL, lambda s: s.bend(corrupt, times=1)),
}
every_fault = pytest.mark.parametrize(("content", "fault"), FAULTS.values(), ids=FAULTS)


@every_fault
@split_at_once
def test_each_repeat_is_one_event_that_names_the_file(server, tmp_path, content, fault):
    manifest, events = serve(content, server), []
    fault(server)
    policy = Retry(backoff=BRISK, on_retry=events.append)
    assert download(manifest, tmp_path, retry=policy) == content
    [event] = events
    assert event.name.endswith(NAME)
    assert type(event.error).__name__ in ("TransientError", "DigestMismatchError")


@every_fault
@pytest.mark.parametrize(
    "rule",
    [{"on": lambda _: False}, {"budget": RetryBudget(ratio=0, min_per_second=0)}],
    ids=["on", "budget"],
)
@split_at_once
def test_nothing_is_repeated_if_the_policy_refuses(server, tmp_path, content, fault, rule):
    manifest = serve(content, server)
    fault(server)
    with pytest.raises((UnavailableError, IntegrityError)):
        download(manifest, tmp_path, retry=Retry(**rule))
    starts = [request.range and request.range[0] for request in server.requests]
    assert len(starts) == len(set(starts))


@split_at_once
def test_a_failed_range_waits_out_its_backoff_while_others_flow(server, tmp_path):
    manifest = serve(LARGE, server)
    server.refuse(500, when=is_later_range, times=1)
    policy = Retry(backoff=Backoff(initial=0.5, jitter=0))
    assert download(manifest, tmp_path, retry=policy) == LARGE
    [failed] = server.matching(lambda request: request.status == 500)
    [_, repeat] = server.matching(lambda request: request.range[0] == failed.range[0])
    assert repeat.time - failed.time >= 0.49


def test_the_breaker_sees_ranges_and_one_probe_closes_it(server, tmp_path):
    manifest, breaker = serve(LARGE, server), CircuitBreaker(failures=2, reset_after=0)
    policy = Retry(attempts=4, backoff=BRISK, breaker=breaker)
    refusal = server.refuse(500)
    with pytest.raises(UnavailableError):
        download(manifest, tmp_path, retry=policy)
    assert breaker.state == "half-open"
    refusal.remove()
    assert download(manifest, tmp_path, retry=policy) == LARGE
    assert breaker.state == "closed"


@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["small", "large"])
def test_failover_needs_no_retry(server, make_server, tmp_path, content):
    manifest = serve(content, server, make_server())
    server.refuse(500)
    assert download(manifest, tmp_path, retry=Retry(on=lambda _: False)) == content
    assert len(server.requests) == 1


@pytest.mark.parametrize("allowed", [True, False])
def test_listing_a_changed_source_again_is_a_retry(tmp_path, allowed):
    (source := tmp_path / "source").mkdir()
    (source / "a").write_bytes(b"old")
    asked = []

    def on(error):
        asked.append(type(error).__name__)
        return allowed

    def change_once_listed(event):
        if isinstance(event, FilesListed) and not asked:
            (source / "a").write_bytes(b"newer")

    tracker, engine = ProgressTracker(), Engine(Settings(policy=Retry(on=on)))
    tracker.listeners.append(change_once_listed)
    call = engine.download(Request(sources=(source,), to=tmp_path / "to"), tracker)
    if allowed:
        assert read_tree(*asyncio.run(call)) == {"a": b"newer"}
    else:
        with pytest.raises(IntegrityError, match="changed"):
            asyncio.run(call)
    assert asked == ["StaleListingError"]
