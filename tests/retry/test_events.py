import asyncio
import contextlib

import pytest

from aioresilient import CircuitBreaker, RateLimit, RetryAfter, RetryBudget, retry
from aioresilient._retry import events
from aioresilient.errors import CircuitOpenError
from tests.support.scripts import EXACT, Script, in_every_form
from tests.support.virtual_time import on_virtual_time, pass_time


class ThrottledError(ConnectionError):
    retry_after = 86400


@in_every_form
@on_virtual_time
async def test_retries_waits_and_giving_up_are_told_under_the_policys_name(form):
    heard, error, limit = [], ConnectionError(), RateLimit(1, per=5)
    policy = retry(attempts=2, backoff=EXACT, limit=limit, name="search", on_event=heard.append)
    with pytest.raises(ConnectionError, match="gave up on search"):
        await form(policy, Script(error))
    assert [(e.name, e.kind, e.attempt, e.elapsed, e.delay, e.error) for e in heard] == [
        ("search", "retry", 1, 0, 1, error),
        ("search", "wait", 1, 5, 4, None),
        ("search", "give_up", 2, 5, 0, error),
    ]


@on_virtual_time
def test_a_call_that_goes_straight_through_tells_nothing():
    heard = []
    policy = retry(limit=RateLimit(5), breaker=CircuitBreaker(), on_event=heard.append)
    policy.call_sync(int)
    with pytest.raises(ValueError, match="invalid literal"):
        policy.call_sync(int, "x")
    assert heard == []


@on_virtual_time
async def test_a_hedge_is_told():
    heard = []
    await retry(hedge_after=2, on_event=heard.append).call(asyncio.sleep, 5)
    assert [(e.name, e.kind, e.attempt, e.elapsed) for e in heard] == [("sleep", "hedge", 2, 2)]


@pytest.mark.parametrize(
    ("options", "outcome", "reason"),
    [
        ({"on_result": bool}, 503, "attempts"),
        ({"timeout": 1}, RetryAfter(9), "timeout"),
        ({"timeout": 1, "limit": RateLimit(1, per=9)}, ConnectionError, "timeout"),
        ({}, ThrottledError, "asked_wait"),
        ({"budget": RetryBudget(ratio=0, min_per_second=0)}, ConnectionError, "budget"),
        ({"breaker": CircuitBreaker(failures=1)}, ConnectionError, "breaker"),
    ],
)
@on_virtual_time
def test_giving_up_is_told_once_with_its_reason(options, outcome, reason):
    heard = []
    with contextlib.suppress(Exception):
        retry(**options, on_event=heard.append).call_sync(Script(outcome))
    assert [event.reason for event in heard if event.kind == "give_up"] == [reason]


@on_virtual_time
def test_each_change_of_a_breaker_and_each_refusal_is_told():
    heard, breaker = [], CircuitBreaker(failures=1)
    policy = retry(attempts=1, breaker=breaker, on_event=heard.append)
    for wait, outcome in [(0, OSError(104, "")), (0, 1), (30, TimeoutError), (30, 1), (0, 1)]:
        pass_time(wait)
        with contextlib.suppress(OSError, CircuitOpenError):
            policy.call_sync(Script(outcome))
    assert [event.state or event.reason for event in heard] == [
        *("open", "attempts", "breaker"),
        *("half-open", "open", "attempts"),
        *("half-open", "closed"),
    ]
    heard.clear()
    with pytest.raises(TimeoutError):
        policy.call_sync(Script(TimeoutError))
    breaker.reset()
    breaker.reset()
    assert [event.state for event in heard if event.kind == "breaker"] == ["open", "closed"]


@on_virtual_time
def test_listeners_hear_every_policy_whatever_another_raises(monkeypatch, caplog):
    heard = []
    monkeypatch.setattr(events, "listeners", [lambda event: 1 / 0, heard.append])
    assert retry(on_event=lambda event: {}[0]).call_sync(Script(ConnectionError, 1)) == 1
    assert retry(Script(ConnectionError, 1))() == 1
    assert [event.kind for event in heard] == ["retry", "retry"]
    assert "KeyError" in caplog.text
