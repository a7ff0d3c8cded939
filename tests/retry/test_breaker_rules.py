"""When a breaker opens, and when it must not."""

import asyncio
import contextlib
import itertools
import pickle
import random

import pytest

from aioresilient import CircuitBreaker, RetryAfter, retry
from aioresilient.errors import CircuitOpenError
from tests.support.scripts import Script
from tests.support.virtual_time import on_virtual_time, pass_time


class ThrottledError(ConnectionError):
    retry_after = 1


class QuotaError(Exception):
    status_code = 429


def calls_until_open(breaker, pattern, seconds_each=0):
    """How many calls it took, where `x` fails and `.` succeeds. None if 200 were not enough."""
    policy = retry(attempts=1, breaker=breaker)
    for number, mark in zip(range(1, 201), itertools.cycle(pattern)):
        with contextlib.suppress(ConnectionError):
            policy.call_sync(Script(ConnectionError if mark == "x" else "done"))
        if breaker.state == "open":
            return number
        pass_time(seconds_each)
    return None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("to_fail", "to_succeed"), [(0.001, 0.3), (0.001, 30), (2, 0.05)])
@on_virtual_time
async def test_bursts_with_a_tenth_of_failures_are_all_served(seed, to_fail, to_succeed):
    chance = random.Random(seed)

    @retry(breaker=CircuitBreaker(), attempts=9)
    async def call():
        fails = chance.random() < 0.1
        await asyncio.sleep(to_fail if fails else to_succeed)
        if fails:
            raise ConnectionError
        return 1

    assert sum([sum(await asyncio.gather(*[call() for _ in range(80)])) for _ in range(5)]) == 400


@pytest.mark.parametrize("timeout", [5, 30, 300])
@on_virtual_time
async def test_timeouts_are_weighed_against_the_calls_that_started_with_them(timeout):
    policy = retry(breaker=CircuitBreaker(), attempt_timeout=timeout)
    plans = [[1000, 1000, 0.1]] * 4 + [[1000, 0.1]] * 36 + [[0.1]] * 360
    calls = [policy.call(lambda left: asyncio.sleep(next(left)), iter(plan)) for plan in plans]
    await asyncio.gather(*calls)
    assert policy.breaker.state == "closed"


@pytest.mark.parametrize(
    ("options", "pattern", "timeout", "opens"),
    [
        ({}, "xxx.", 15, True),
        ({"failure_rate": 0.9}, "x", 5, True),
        ({}, "x" * 50 + "." * 550, 30, False),
    ],
    ids=["three in four", "all", "an outage that has passed"],
)
@on_virtual_time
async def test_steady_timeouts_open_it_while_they_last(options, pattern, timeout, opens):
    policy = retry(attempts=1, breaker=CircuitBreaker(**options), attempt_timeout=timeout)
    calls, states = [], set()
    for mark in itertools.islice(itertools.cycle(pattern), 600):
        calls.append(asyncio.create_task(policy.call(asyncio.sleep, 1000 if mark == "x" else 0)))
        await asyncio.sleep(0.1)
        states.add(policy.breaker.state)
    await asyncio.gather(*calls, return_exceptions=True)
    assert ("open" in states) == opens


@on_virtual_time
async def test_quick_failures_at_the_head_of_a_burst_do_not_open_it():
    policy = retry(attempts=1, breaker=CircuitBreaker())
    calls = [Script(ConnectionError).taking(0.01)] * 25 + [Script(1).taking(1)] * 55
    await asyncio.gather(*map(policy.call, calls), return_exceptions=True)
    assert policy.breaker.state == "closed"


@pytest.mark.parametrize(
    ("pattern", "state"), [("xx.x.x.x", "closed"), ("xxxx.xxxx", "closed"), ("x.xxxxx.", "open")]
)
@on_virtual_time
async def test_a_slow_success_breaks_a_row_of_quick_failures(pattern, state):
    policy = retry(attempts=1, breaker=CircuitBreaker())
    policy.call_sync(int)
    calls = {"x": Script(ConnectionError).taking(0.01), ".": Script(1).taking(1)}
    await asyncio.gather(*(policy.call(calls[mark]) for mark in pattern), return_exceptions=True)
    assert policy.breaker.state == state


@pytest.mark.parametrize("count", [5, 80])
@on_virtual_time
async def test_a_burst_that_all_fails_opens_it(count):
    policy = retry(attempts=1, breaker=CircuitBreaker())
    calls = [policy.call(Script(ConnectionError).taking(1)) for _ in range(count)]
    await asyncio.gather(*calls, return_exceptions=True)
    assert policy.breaker.state == "open"


@on_virtual_time
async def test_calls_that_hang_do_not_keep_it_closed():
    policy = retry(attempts=1, breaker=CircuitBreaker())
    hanging = [asyncio.create_task(policy.call(asyncio.sleep, 1000)) for _ in range(50)]
    await asyncio.sleep(1)
    with pytest.raises(ConnectionError):
        policy.call_sync(Script(ConnectionError))
    hanging.append(asyncio.create_task(policy.call(asyncio.sleep, 1000)))
    await asyncio.sleep(1)
    assert calls_until_open(policy.breaker, "x") == 4
    await asyncio.gather(*hanging)


@pytest.mark.parametrize("error", [ThrottledError, RetryAfter(1), QuotaError])
@on_virtual_time
async def test_a_429_or_a_reply_that_names_a_wait_is_no_failure(error):
    policy = retry(breaker=CircuitBreaker())
    scripts = [Script(1)] * 50 + [Script(error, 1) for _ in range(10)]
    assert sum(await asyncio.gather(*[policy.call(each.taking(0.1)) for each in scripts])) == 60


def aws_throttling():
    exceptions = pytest.importorskip("botocore.exceptions")
    return exceptions.ClientError({"Error": {"Code": "ThrottlingException"}}, "Query")


def grpc_throttling():
    grpc = pytest.importorskip("grpc")
    empty = grpc.aio.Metadata()
    return grpc.aio.AioRpcError(grpc.StatusCode.RESOURCE_EXHAUSTED, empty, empty)


@pytest.mark.parametrize("make_error", [QuotaError, aws_throttling, grpc_throttling])
@on_virtual_time
async def test_throttling_that_names_no_wait_counts_only_while_nothing_is_served(make_error):
    policy = retry(attempts=1, breaker=CircuitBreaker(failures=5))

    async def state_after(served, refused):
        calls = [Script(1).taking(1)] * served + [Script(make_error()).taking(0.01)] * refused
        await asyncio.gather(*map(policy.call, calls), return_exceptions=True)
        return policy.breaker.state

    assert [await state_after(50, 10), await state_after(0, 10)] == ["closed", "closed"]
    await asyncio.sleep(11)
    assert [await state_after(0, 1) for _ in range(5)] == ["closed"] * 4 + ["open"]


@pytest.mark.parametrize(
    ("options", "pattern", "calls"),
    [
        ({}, "x", 5),
        ({}, "xxx.", 20),
        ({}, "x..", None),
        ({"failures": 5}, "xxx.", None),
        ({"failure_rate": 0.8}, "xxx.", None),
        ({"failure_rate": 0.5, "min_calls": 10}, "x", 10),
        ({"failure_rate": 0.5, "min_calls": 10}, ".x", 10),
        ({"failures": 3, "min_calls": 10}, "x", 3),
        ({"failures": 3, "min_calls": 10}, "xx.", 10),
    ],
)
@on_virtual_time
def test_a_bare_breaker_has_both_rules_and_any_other_those_that_it_names(options, pattern, calls):
    assert calls_until_open(CircuitBreaker(**options), pattern) == calls


@on_virtual_time
def test_the_rate_forgets_what_has_left_the_window():
    assert calls_until_open(CircuitBreaker(min_calls=20, window=10), "x", seconds_each=1) is None
    breaker = CircuitBreaker(min_calls=5, window=9.5)
    assert calls_until_open(breaker, "." * 100 + "x" * 100, seconds_each=1) == 105


@on_virtual_time
def test_a_refusal_says_when_to_come_back_and_reset_forgets_all():
    breaker = CircuitBreaker()
    calls_until_open(breaker, "x")
    pass_time(12)
    with pytest.raises(CircuitOpenError) as caught:
        retry(breaker=breaker).call_sync(int)
    assert pickle.loads(pickle.dumps(caught.value)).retry_after == 18
    breaker.reset()
    assert breaker.state == "closed"
    assert calls_until_open(breaker, "x") == 5


@pytest.mark.parametrize(
    "options", [{"failure_rate": 50}, {"failure_rate": 0}, {"min_calls": 0}, {"window": 0}]
)
def test_nonsense_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CircuitBreaker(**options)


def test_a_failure_that_asks_for_no_wait_counts():
    class UnavailableError(ConnectionError):
        retry_after = 0

    breaker = CircuitBreaker(failures=3)
    for _ in range(3):
        with pytest.raises(UnavailableError):
            retry(attempts=1, breaker=breaker).call_sync(Script(UnavailableError))
    assert breaker.state == "open"
