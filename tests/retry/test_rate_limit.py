import asyncio
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from aioresilient import CircuitBreaker, RateLimit, RetryAfter, retry
from aioresilient._retry.schedule import Schedule
from aioresilient.errors import CircuitOpenError
from aioresilient.testing import no_waits
from tests.support.processes import run_python
from tests.support.scripts import AT_ONCE, EXACT, Script, in_every_form
from tests.support.virtual_time import elapsed, on_virtual_time, pass_time


class ThrottledError(ConnectionError):
    def __init__(self, seconds):
        self.retry_after = seconds


async def enter(limit, hold=0, after=0):
    """The time at which the limit let us in."""
    await asyncio.sleep(after)
    async with limit:
        started = elapsed()
        await asyncio.sleep(hold)
    return started


def until_queued(limit, count):
    while len(limit._queue) < count:
        threading.Event().wait(0.001)


@on_virtual_time
async def test_calls_start_at_once_while_the_period_has_room_and_then_evenly():
    limit = RateLimit(4, per=8)
    assert await asyncio.gather(*[enter(limit) for _ in range(8)]) == [0, 0, 0, 0, 8, 10, 12, 14]
    await asyncio.sleep(86)
    assert await asyncio.gather(*[enter(limit) for _ in range(5)]) == [100] * 4 + [108]


@pytest.mark.parametrize("rate", [0.5, 1, 2.5, 50, 333])
@on_virtual_time
def test_a_blocking_loop_runs_at_the_rate(rate):
    limit = RateLimit(rate)
    for _ in range(1001):
        with limit:
            pass
    assert elapsed() == pytest.approx(1000 / rate)


@pytest.mark.parametrize(("rate", "per"), [(1, 0.01), (50, 1), (5000, 1)])
def test_late_timers_and_stalls_neither_lower_the_rate_nor_cause_bursts(rate, per):
    chance, schedule, now, starts = random.Random(0), Schedule(rate, per), 0, []
    for _ in range(round(3 * rate / per)):
        if now < schedule.due:
            now = schedule.due + 0.001 + (0.005 if chance.random() < 0.05 else 0)
            schedule.start_after_wait(now)
        else:
            schedule.start(now)
        starts.append(now)
    assert (len(starts) - 1) / starts[-1] == pytest.approx(rate / per, rel=0.005)


@pytest.mark.parametrize("seed", range(5))
@on_virtual_time
async def test_under_random_arrivals_and_cancels_order_rate_and_concurrency_hold(seed):
    chance, limit = random.Random(seed), RateLimit(10, concurrency=4)
    starts, running, loop = [], set(), asyncio.get_running_loop()

    async def call(number):
        async with limit:
            starts.append((elapsed(), number))
            running.add(number)
            try:
                assert len(running) <= 4
                await asyncio.sleep(chance.random() / 2)
            finally:
                running.remove(number)

    tasks = []
    for number in range(300):
        await asyncio.sleep(chance.expovariate(14))
        tasks.append(asyncio.create_task(call(number)))
        if chance.random() < 0.3:
            loop.call_later(chance.random(), tasks[-1].cancel)
    await asyncio.wait(tasks)
    assert all(task.cancelled() or task.exception() is None for task in tasks)
    times, order = zip(*starts, strict=True)
    assert list(order) == sorted(order)
    assert min(late - early for early, late in zip(times, times[10:], strict=False)) > 0.999
    idle = elapsed() + 2
    assert await asyncio.gather(*[enter(limit, 9, after=2) for _ in range(4)]) == [idle] * 4


@on_virtual_time
async def test_a_cancelled_waiter_uses_up_no_rate():
    limit = RateLimit(1, per=10)
    tasks = [asyncio.create_task(enter(limit)) for _ in range(4)]
    await asyncio.sleep(1)
    tasks[1].cancel()
    tasks[2].cancel()
    assert await tasks[3] == 10


@on_virtual_time
async def test_a_waiter_that_is_cancelled_as_it_is_admitted_passes_its_slot_on():
    limit = RateLimit(concurrency=1)
    async with limit:
        second, third = asyncio.create_task(enter(limit)), asyncio.create_task(enter(limit))
        await asyncio.sleep(1)
    second.cancel()
    assert await third == 1
    assert second.cancelled()


def test_threads_and_loops_share_one_queue_in_order():
    limit, order = RateLimit(concurrency=1), []

    async def in_a_task(number):
        async with limit:
            order.append(number)

    def call(number):
        if number % 2:
            return asyncio.run(in_a_task(number))
        with limit:
            return order.append(number)

    with ThreadPoolExecutor(8) as pool, limit:
        for number in range(8):
            pool.submit(call, number)
            until_queued(limit, number + 1)
    assert order == list(range(8))


@pytest.mark.parametrize("closed", [False, True])
def test_a_loop_that_has_stopped_does_not_hold_up_the_queue(closed):
    limit, loop = RateLimit(1, per=0.05), asyncio.new_event_loop()
    limit._pause(0.2)
    stuck = limit.__aenter__()
    loop.call_soon(stuck.__await__().send, None)
    loop.call_soon(loop.stop)
    loop.run_forever()
    if closed:
        loop.close()
    with limit:
        assert not limit._queue
    stuck.close()
    loop.close()


def test_a_forked_child_and_a_pickled_copy_start_with_every_slot_free():
    done = run_python("""
        import os, pickle, signal
        from aioresilient import RateLimit
        limit = RateLimit(concurrency=1)
        with limit:
            with pickle.loads(pickle.dumps(limit)):
                pass
            if os.fork() == 0:
                signal.alarm(60)
                with limit:
                    print("child", flush=True)
                os._exit(0)
            os.wait()
    """)
    assert done.stdout == "child\n", done.stderr
    copy = pickle.loads(pickle.dumps(RateLimit(5, per=2, concurrency=3)))
    assert repr(copy) == "RateLimit(5, per=2, concurrency=3)"


@in_every_form
@on_virtual_time
async def test_retries_pass_through_the_limit(form):
    script = Script(ConnectionError, ConnectionError, "done")
    await form(retry(backoff=EXACT, limit=RateLimit(1, per=5, concurrency=1)), script)
    assert script.times == [0, 5, 10]


@on_virtual_time
async def test_a_call_holds_no_slot_while_it_backs_off():
    limit = RateLimit(concurrency=1)
    failing = retry(backoff=EXACT, limit=limit).call(Script(ConnectionError, 1).asynchronously)
    assert await asyncio.gather(failing, enter(limit)) == [1, 0]


@on_virtual_time
def test_a_block_that_is_left_before_its_attempt_frees_the_slot():
    policy = retry(limit=RateLimit(concurrency=1), timeout=1)
    for _ in policy:
        break
    assert policy.limit._try_acquire()


@in_every_form
@on_virtual_time
async def test_the_queue_counts_against_the_timeout(form):
    script, breaker = Script(ConnectionError), CircuitBreaker(failures=2)
    policy = retry(timeout=5, backoff=EXACT, limit=RateLimit(1, per=60), breaker=breaker)
    with pytest.raises(TimeoutError, match="in the queue") as caught:
        await form(policy, script)
    assert isinstance(caught.value.__cause__, ConnectionError)
    assert (script.calls, elapsed(), breaker.state) == (1, 5, "closed")


@on_virtual_time
async def test_the_queue_does_not_count_against_the_attempt_timeout():
    policy = retry(attempts=1, attempt_timeout=2, limit=RateLimit(concurrency=1))
    await asyncio.gather(*[policy.call(asyncio.sleep, 1.5) for _ in range(10)])
    assert elapsed() == 15


@on_virtual_time
async def test_an_attempt_that_the_queue_left_too_little_time_does_not_open_the_breaker():
    policy = retry(timeout=3, limit=RateLimit(concurrency=1), breaker=CircuitBreaker(failures=1))
    calls = [policy.call(asyncio.sleep, 2) for _ in range(2)]
    _, late = await asyncio.gather(*calls, return_exceptions=True)
    assert (type(late), policy.breaker.state) == (TimeoutError, "closed")


@on_virtual_time
async def test_an_open_breaker_refuses_before_the_queue_and_after_it():
    limit = RateLimit(1, per=5, concurrency=1)
    policy = retry(attempts=1, limit=limit, breaker=CircuitBreaker(failures=1))
    calls = [policy.call(Script(ConnectionError).taking(1)) for _ in range(2)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert list(map(type, outcomes)) == [ConnectionError, CircuitOpenError]
    with pytest.raises(CircuitOpenError):
        await policy.call(asyncio.sleep, 0)
    assert (elapsed(), await enter(limit)) == (5, 10)


@pytest.mark.parametrize("attempts", [1, 2])
@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        (ThrottledError(20), {}),
        (RetryAfter(20), {}),
        (KeyError(), {"on": lambda error: RetryAfter(20)}),
        (429, {"on_result": lambda status: status == 429 and RetryAfter(20)}),
    ],
)
@on_virtual_time
async def test_one_retry_after_pauses_all_who_share_the_limit(outcome, options, attempts):
    limit = RateLimit(concurrency=1)
    throttled = retry(limit=limit, attempts=attempts, **options).call(Script(outcome, 1).taking(1))
    others = [enter(limit), enter(limit, after=10)]
    assert (await asyncio.gather(throttled, *others, return_exceptions=True))[1:] == [21, 21]


@pytest.mark.parametrize(
    "wrap",
    [lambda error: error, LookupError, lambda error: ExceptionGroup("", [LookupError(error)])],
)
@on_virtual_time
async def test_the_open_breaker_of_another_service_pauses_nobody(wrap):
    limit, refusal = RateLimit(100), CircuitOpenError()
    refusal.retry_after = 30
    error = wrap(refusal)
    with pytest.raises(type(error)):
        await retry(limit=limit).call(Script(error).asynchronously)
    with pytest.raises(type(error)), limit:
        raise error
    assert await enter(limit) == 0


@pytest.mark.parametrize(("asked", "pause"), [(20, 20), (86400, 0)])
@on_virtual_time
async def test_a_block_without_a_policy_pauses_too_but_not_for_a_day(asked, pause):
    limit = RateLimit(100)
    with pytest.raises(ThrottledError):
        async with limit:
            raise ThrottledError(asked)
    assert await enter(limit) == pause


@pytest.mark.parametrize(
    ("limit", "starts"),
    [({"rate": 1, "per": 5}, [0, 5]), ({"rate": 1, "per": 50}, [0]), ({"concurrency": 1}, [0])],
)
@on_virtual_time
async def test_a_hedge_queues_for_as_long_as_the_first_attempt_runs(limit, starts):
    times = []

    async def slow():
        times.append(elapsed())
        await asyncio.sleep(10)

    policy = retry(hedge_after=1, limit=RateLimit(**limit))
    await policy.call(slow)
    assert (times, elapsed(), len(policy.limit._queue)) == (starts, 10, 0)


@on_virtual_time
async def test_a_race_frees_both_its_slots():
    limit = RateLimit(concurrency=2)
    await retry(hedge_after=1, limit=limit).call(asyncio.sleep, 5)
    assert await asyncio.gather(*[enter(limit, 1) for _ in range(3)]) == [5, 5, 6]


@on_virtual_time
def test_no_waits_lifts_the_rate_and_the_pauses():
    policy = retry(backoff=AT_ONCE, limit=RateLimit(1, per=60))
    with no_waits():
        policy.call_sync(Script(ThrottledError(30), ConnectionError, "done"))
    pass_time(1)
    policy.call_sync(int)
    assert elapsed() == 1


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({}, "needs a rate"),
        ({"per": 60, "concurrency": 2}, "needs a rate"),
        ({"rate": 0}, "rate must"),
        ({"rate": "50/s"}, "rate must"),
        ({"rate": 5, "per": 0}, "per must"),
        ({"concurrency": 0}, "concurrency must"),
    ],
)
def test_nonsense_is_refused(options, word):
    with pytest.raises((TypeError, ValueError), match=word):
        RateLimit(**options)
