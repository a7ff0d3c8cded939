import asyncio
import math
import threading

import pytest

from aioresilient import Backoff, RetryAfter, retry
from aioresilient.testing import no_waits
from tests.support.scripts import AT_ONCE, EXACT, Script, in_every_form
from tests.support.virtual_time import elapsed, on_virtual_time, pass_time


async def hang():
    await asyncio.sleep(1e6)


@on_virtual_time
async def test_the_timeout_interrupts_an_attempt():
    script = Script(ConnectionError)
    with pytest.raises(TimeoutError, match="the timeout leaves no time") as caught:
        await retry(timeout=10, backoff=EXACT).call(script.taking(2, 100))
    assert elapsed() == 10
    assert isinstance(caught.value.__cause__, ConnectionError)
    assert isinstance(caught.value.__context__, asyncio.CancelledError)
    assert asyncio.current_task().cancelling() == 0


@in_every_form
@pytest.mark.parametrize(("error", "end"), [(ConnectionError, 3), (RetryAfter(7), 0)])
@on_virtual_time
async def test_no_wait_starts_that_would_pass_the_timeout(form, error, end):
    with pytest.raises((ConnectionError, RetryAfter), match="the timeout leaves no time"):
        await form(retry(timeout=6, backoff=EXACT), Script(error))
    assert elapsed() == end


@on_virtual_time
async def test_an_attempt_that_times_out_is_tried_again_whatever_the_rule():
    with pytest.raises(TimeoutError, match="Attempt 3 of hang ran out of time"):
        await retry(on=KeyError, attempts=3, attempt_timeout=5, backoff=EXACT).call(hang)
    assert elapsed() == 5 + 1 + 5 + 2 + 5


@on_virtual_time
async def test_an_interruption_in_disguise_is_still_a_timeout():
    async def careless():
        try:
            await hang()
        except asyncio.CancelledError:
            raise ValueError from None

    with pytest.raises(TimeoutError, match="after 2 attempts"):
        await retry(attempts=2, attempt_timeout=5).call(careless)


@on_virtual_time
async def test_a_block_is_interrupted_too():
    async for attempt in retry(attempt_timeout=5, backoff=EXACT):
        with attempt:
            await asyncio.sleep(100 if attempt.number < 3 else 1)
    assert elapsed() == 5 + 1 + 5 + 2 + 1


@pytest.mark.parametrize("timeout", [5, math.inf])
@on_virtual_time
async def test_no_timer_outlives_the_call(timeout):
    assert await retry(timeout=timeout).call(asyncio.sleep, 1, "done") == "done"
    await asyncio.sleep(100)


async def test_timeouts_work_on_a_real_loop():
    events = []
    with pytest.raises(TimeoutError):
        await retry(attempts=3, attempt_timeout=0.005, backoff=AT_ONCE, on_retry=events.append)(
            hang
        )()
    with pytest.raises(TimeoutError, match="after 1 attempt"):
        await retry(timeout=0.0054, backoff=AT_ONCE).call(hang)
    assert len(events) == 2
    assert asyncio.current_task().cancelling() == 0


@on_virtual_time
def test_a_blocking_attempt_runs_to_its_end_but_no_other_starts():
    def slow(script):
        pass_time(100)
        return script()

    policy = retry(timeout=10, attempt_timeout=1)
    assert policy.call_sync(slow, Script("late")) == "late"
    with pytest.raises(ConnectionError, match="after 1 attempt"):
        policy.call_sync(slow, Script(ConnectionError))


@in_every_form
@on_virtual_time
async def test_an_outer_timeout_binds_an_inner_policy(form):
    script = Script(ConnectionError)
    with pytest.raises(ConnectionError, match="an outer policy"):
        await retry(on=KeyError, timeout=6).call(form, retry(attempts=None, backoff=EXACT), script)
    assert script.times == [0, 1, 3]


@on_virtual_time
def test_a_blocking_attempt_timeout_binds_through_a_policy_with_a_longer_one():
    script = Script(ConnectionError)
    inner, middle = retry(attempts=None, backoff=EXACT), retry(attempts=1, timeout=1000)
    with pytest.raises(ConnectionError):
        retry(attempts=1, attempt_timeout=6).call_sync(middle.call_sync, inner.call_sync, script)
    assert script.times == [0, 1, 3]


@on_virtual_time
async def test_an_outer_interruption_is_not_retried_by_the_inner_policy():
    inner = retry(on=BaseException, attempt_timeout=5, attempts=None, backoff=AT_ONCE)
    with pytest.raises(TimeoutError):
        await retry(timeout=10).call(inner.call, hang)
    assert elapsed() == 10
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("started_within", [False, True])
@on_virtual_time
async def test_a_task_that_outlives_the_attempt_is_free_of_its_timeout(started_within):
    script = Script(*[ConnectionError] * 4, "done")

    async def spawn():
        task = asyncio.create_task(retry(backoff=EXACT).call(script.asynchronously))
        if started_within:
            await asyncio.sleep(0)
        return task

    assert await (await retry(timeout=2).call(spawn)) == "done"


async def test_a_thread_that_the_timeout_leaves_behind_makes_no_further_attempt():
    script, threads = Script(ConnectionError), []
    began, abandoned = threading.Event(), threading.Event()

    def attempt():
        began.set()
        abandoned.wait()
        return script()

    async def in_a_thread():
        inner, middle = retry(backoff=AT_ONCE), retry(attempts=1, timeout=1000)
        call = asyncio.to_thread(middle.call_sync, inner.call_sync, attempt)
        threads.append(asyncio.create_task(call))
        await asyncio.sleep(0)
        began.wait()
        await hang()

    with pytest.raises(TimeoutError):
        await retry(timeout=0.5).call(in_a_thread)
    abandoned.set()
    with pytest.raises(ConnectionError):
        await threads[0]
    assert script.calls == 1


@in_every_form
@on_virtual_time
async def test_no_waits_skips_the_waits_and_changes_nothing_else(form):
    events = []
    policy = retry(timeout=6, backoff=EXACT, on_retry=events.append)
    with no_waits(), pytest.raises(ConnectionError, match=r"3 attempts in 3\.00 s"):
        await form(policy, Script(ConnectionError))
    assert [event.delay for event in events] == [1, 2]
    assert elapsed() == 0
    await form(policy, Script(ConnectionError, "done"))
    assert elapsed() == 1


async def test_no_waits_nests_reaches_threads_and_is_counted_for_each_task():
    policy = retry(timeout=1000, backoff=Backoff(initial=600, maximum=600, jitter=0))
    with no_waits():
        with no_waits():
            pass
        calls = [policy.call(Script(ConnectionError, 1).asynchronously) for _ in range(9)]
        calls.append(asyncio.to_thread(policy.call_sync, Script(ConnectionError, 1)))
        assert sum(await asyncio.gather(*calls)) == 10
