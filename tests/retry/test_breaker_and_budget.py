import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from aioresilient import CircuitBreaker, RetryBudget, is_transient, retry
from aioresilient.errors import CircuitOpenError
from tests.support.processes import run_python
from tests.support.scripts import AT_ONCE, EXACT, Script, in_every_form
from tests.support.virtual_time import elapsed, on_virtual_time, pass_time


def fail(policy, times=1):
    for _ in range(times):
        with pytest.raises(ConnectionError):
            policy.call_sync(Script(ConnectionError))


def half_open():
    policy = retry(attempts=1, breaker=CircuitBreaker(failures=2, reset_after=30))
    fail(policy, 2)
    pass_time(30)
    assert policy.breaker.state == "half-open"
    return policy


@in_every_form
@on_virtual_time
async def test_a_breaker_opens_ends_the_retries_and_refuses_calls(form):
    policy = retry(attempts=9, backoff=EXACT, breaker=CircuitBreaker(failures=3))
    script = Script(ConnectionError)
    with pytest.raises(ConnectionError, match="the circuit breaker is open"):
        await form(policy, script)
    with pytest.raises(CircuitOpenError, match="try again in 30 s"):
        await form(policy, script)
    assert (script.calls, elapsed(), policy.breaker.state) == (3, 3, "open")


@on_virtual_time
def test_only_retryable_failures_in_a_row_count():
    policy = retry(attempts=1, breaker=CircuitBreaker(failures=2))
    fail(policy)
    policy.call_sync(int)
    fail(policy)
    with pytest.raises(ValueError, match="invalid literal"):
        policy.call_sync(int, "x")
    fail(policy)
    assert policy.breaker.state == "closed"


@on_virtual_time
async def test_timeouts_and_rejected_values_count():
    breaker = CircuitBreaker(failures=2)
    with pytest.raises(TimeoutError):
        await retry(attempts=1, attempt_timeout=1, breaker=breaker).call(asyncio.sleep, 5)
    assert retry(attempts=1, on_result=bool, breaker=breaker).call_sync(abs, 503) == 503
    assert breaker.state == "open"


@pytest.mark.parametrize(("outcome", "state"), [("done", "closed"), (ConnectionError, "open")])
@on_virtual_time
async def test_a_single_probe_closes_or_reopens_the_circuit(outcome, state):
    policy, script = half_open(), Script(outcome)
    calls = [policy.call(script.taking(1)) for _ in range(10)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert sum(isinstance(each, CircuitOpenError) for each in outcomes) == 9
    assert (script.calls, policy.breaker.state) == (1, state)


@on_virtual_time
async def test_a_cancelled_probe_counts_neither_way_and_frees_its_place():
    policy = half_open()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(policy.call(asyncio.sleep, 100), 1)
    assert policy.breaker.state == "half-open"
    await policy.call(asyncio.sleep, 1)
    assert policy.breaker.state == "closed"


@on_virtual_time
def test_a_probe_that_an_inner_breaker_refuses_closes_nothing():
    policy = half_open()
    with pytest.raises(CircuitOpenError):
        policy.call_sync(policy.call_sync, int)
    assert policy.breaker.state == "half-open"


@on_virtual_time
def test_a_probe_whose_rule_breaks_frees_its_place():
    policy = half_open()
    with pytest.raises(ZeroDivisionError):
        retry(on=lambda error: 1 / 0, breaker=policy.breaker).call_sync(Script(KeyError))
    assert policy.call_sync(int) == 0


@on_virtual_time
async def test_a_late_success_from_before_the_outage_does_not_close_the_circuit():
    policy = retry(attempts=1, breaker=CircuitBreaker(failures=1))
    slow = asyncio.create_task(policy.call(asyncio.sleep, 10))
    await asyncio.sleep(1)
    fail(policy)
    await slow
    assert policy.breaker.state == "open"


@on_virtual_time
async def test_a_circuit_that_opens_during_a_wait_refuses_the_retry():
    policy = retry(backoff=EXACT, breaker=CircuitBreaker(failures=2))
    waiting = asyncio.create_task(policy.call(Script(TimeoutError).asynchronously))
    await asyncio.sleep(0.5)
    fail(policy)
    with pytest.raises(CircuitOpenError) as caught:
        await waiting
    assert isinstance(caught.value.__cause__, TimeoutError)
    assert not is_transient(caught.value)


def test_threads_get_a_single_probe():
    policy = retry(attempts=1, breaker=CircuitBreaker(failures=1, reset_after=0))
    fail(policy)
    everyone = threading.Barrier(8, timeout=60)

    def call(_):
        everyone.wait()
        try:
            policy.call_sync(everyone.wait)
        except CircuitOpenError:
            everyone.wait()
            return "refused"
        return "probed"

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(call, range(8))) == ["probed"] + ["refused"] * 7


def test_a_forked_child_inherits_neither_a_held_lock_nor_a_probe():
    done = run_python("""
        import contextlib, os, signal
        from aioresilient import CircuitBreaker, retry
        from aioresilient._retry import guard
        policy = retry(on=ValueError, attempts=1, breaker=CircuitBreaker(failures=1, reset_after=0))
        with contextlib.suppress(ValueError):
            policy.call_sync(int, "x")
        def probe():
            with guard.lock:
                if os.fork() == 0:
                    signal.alarm(60)
                    policy.call_sync(print, "child", flush=True)
                    os._exit(0)
            os.wait()
        policy.call_sync(probe)
    """)
    assert done.stdout == "child\n", done.stderr


@on_virtual_time
def test_a_budget_keeps_an_outage_from_multiplying_the_load():
    policy = retry(backoff=AT_ONCE, budget=RetryBudget(ratio=0.1, min_per_second=1))
    script = Script(ConnectionError)
    for _ in range(500):
        with pytest.raises(ConnectionError) as caught:
            policy.call_sync(script)
    assert script.calls == 500 + 50 + 10
    assert "the retry budget is spent" in caught.value.__notes__[0]


@on_virtual_time
def test_a_budget_forgets_after_ten_seconds():
    policy = retry(attempts=None, backoff=AT_ONCE, budget=RetryBudget(ratio=0))

    def calls_after(seconds):
        pass_time(seconds)
        script = Script(ConnectionError)
        with pytest.raises(ConnectionError):
            policy.call_sync(script)
        return script.calls

    assert [calls_after(0), calls_after(9), calls_after(1)] == [11, 1, 11]


@on_virtual_time
def test_threads_do_not_overdraw_a_budget():
    events = []
    budget = RetryBudget(ratio=0, min_per_second=5)
    policy = retry(attempts=None, backoff=AT_ONCE, budget=budget, on_retry=events.append)

    def call(_):
        with contextlib.suppress(ConnectionError):
            policy.call_sync(Script(ConnectionError))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(64)))
    assert len(events) == 50
