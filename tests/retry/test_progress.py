"""The engine's use of the combinator: limits count only the time without progress."""

import asyncio
from dataclasses import dataclass, field

import pytest

from aioresilient import CircuitBreaker, RateLimit, RetryAfter, retry
from aioresilient._retry import Retryable, as_outer, call_while_progressing
from aioresilient.testing import no_retries
from tests.support.scripts import EXACT, Script
from tests.support.virtual_time import elapsed, on_virtual_time

POLICY = retry(attempts=None, timeout=20, backoff=EXACT)


@dataclass
class Work(Retryable):
    own_progress: int = 0
    shared_progress: int = 0
    time_cap: float | None = None
    queued: float = 0.0
    delays: list = field(default_factory=list)

    def retrying(self, event):
        self.delays.append(event.delay)


class ThrottledError(ConnectionError):
    def __init__(self, seconds):
        self.retry_after = seconds


def advancing(work, name, script, seconds=0):
    async def attempt():
        await asyncio.sleep(seconds)
        setattr(work, name, getattr(work, name) + (seconds or 1))
        return script()

    return attempt


@pytest.mark.parametrize(
    ("time_cap", "times"),
    [(None, [0, 1, 3, 7, 15, 20]), (60, [0, 1, 3, 7, 15, 20]), (5, [0, 1, 3, 5])],
)
@on_virtual_time
async def test_without_progress_the_last_attempt_comes_as_the_time_ends(time_cap, times):
    script = Script(ConnectionError)
    with pytest.raises(ConnectionError, match="no progress within the timeout"):
        await call_while_progressing(POLICY, script.asynchronously, Work(time_cap=time_cap))
    assert script.times == times


@on_virtual_time
async def test_own_progress_resets_the_count_the_backoff_and_the_clock():
    work, script = Work(), Script(*[ConnectionError] * 50, "done")
    attempt = advancing(work, "own_progress", script, seconds=100)
    assert await call_while_progressing(retry(attempts=2, timeout=5), attempt, work) == "done"
    assert work.delays == [0] * 50


@on_virtual_time
async def test_shared_progress_resets_the_count_and_the_clock_but_not_the_backoff():
    work, script = Work(), Script(*[ConnectionError] * 4, "done")
    policy = retry(attempts=2, timeout=9, backoff=EXACT)
    assert (
        await call_while_progressing(policy, advancing(work, "shared_progress", script), work)
        == "done"
    )
    assert work.delays == [1, 2, 4, 8]


@on_virtual_time
async def test_queueing_spares_the_clock_but_not_the_count():
    work, script = Work(), Script(ConnectionError)
    attempt = advancing(work, "queued", script, 100)
    policy = retry(attempts=5, timeout=20, backoff=EXACT)
    with pytest.raises(ConnectionError, match="no attempts are left"):
        await call_while_progressing(policy, attempt, work)
    assert work.delays == [1, 2, 4, 8]


@pytest.mark.parametrize("kind", [ThrottledError, RetryAfter])
@on_virtual_time
async def test_a_wait_that_was_asked_for_is_not_lack_of_progress(kind):
    script = Script(kind(300), kind(300), ConnectionError, "done")
    assert await call_while_progressing(POLICY, script.asynchronously, Work()) == "done"
    assert 604 <= elapsed() <= 606


@pytest.mark.parametrize(("asked", "calls"), [(601, 1), (500, 4)])
@on_virtual_time
async def test_a_server_cannot_keep_us_waiting_for_ever(asked, calls):
    script = Script(ThrottledError(asked))
    with pytest.raises(ThrottledError, match="too long a wait"):
        await call_while_progressing(POLICY, script.asynchronously, Work())
    assert script.calls == calls


@on_virtual_time
async def test_the_users_policy_neither_interrupts_hedges_nor_judges_values():
    events, script = [], Script(ConnectionError, "done")
    policy = retry(attempt_timeout=1, hedge_after=1, on_result=bool, on_retry=events.append)
    assert await call_while_progressing(policy, script.taking(100), Work()) == "done"
    assert (script.calls, len(events)) == (2, 1)


@on_virtual_time
async def test_a_permanent_error_is_raised_at_once_despite_progress():
    work, script = Work(), Script(ValueError("fatal"))
    with pytest.raises(ValueError, match="fatal"):
        await call_while_progressing(POLICY, advancing(work, "own_progress", script), work)
    assert script.calls == 1


@on_virtual_time
async def test_each_attempt_passes_the_limit_and_its_queue_is_no_lack_of_progress():
    script = Script(ConnectionError, ConnectionError, "done")
    policy = retry(timeout=20, backoff=EXACT, limit=RateLimit(1, per=100))
    assert await call_while_progressing(policy, script.asynchronously, Work()) == "done"
    assert script.times == [0, 100, 200]


@on_virtual_time
async def test_an_outer_call_leaves_the_limit_and_the_breaker_to_its_requests():
    policy = retry(limit=RateLimit(concurrency=1), breaker=CircuitBreaker())

    def request():
        return call_while_progressing(policy, Script("done").asynchronously, Work())

    assert await call_while_progressing(as_outer(policy), request, Work()) == "done"
    assert as_outer(policy) == retry()
    assert as_outer(POLICY) is POLICY


@pytest.mark.parametrize("name", [None, "weights"])
@on_virtual_time
async def test_hooks_events_and_a_predicates_wait_work_as_in_any_call(name):
    heard, script = [], Script(KeyError, "done")
    policy = retry(
        on=lambda error: RetryAfter(300),
        timeout=20,
        before_retry=lambda event: asyncio.sleep(30),
        name=name,
        on_event=heard.append,
    )
    assert await call_while_progressing(policy, script.asynchronously, Work()) == "done"
    assert 330 <= elapsed() <= 331
    assert [(event.name, event.kind) for event in heard] == [(name or "transfer", "retry")]


@on_virtual_time
async def test_a_tests_cap_holds_despite_progress():
    work, script = Work(), Script(ConnectionError, "done")
    with no_retries(), pytest.raises(ConnectionError):
        await call_while_progressing(POLICY, advancing(work, "own_progress", script), work)
