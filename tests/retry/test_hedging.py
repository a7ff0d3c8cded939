import asyncio

import anyio
import pytest

from aioresilient import RetryBudget, retry
from tests.support.scripts import EXACT
from tests.support.virtual_time import elapsed, on_virtual_time


class Racers:
    """Each call takes the next `(seconds, outcome)`, and a second to clean up after a cancel."""

    def __init__(self, *plans):
        self._plans, self.starts, self.running = list(plans), [], 0

    async def __call__(self):
        seconds, outcome = self._plans.pop(0)
        self.starts.append(elapsed())
        self.running += 1
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            await asyncio.sleep(1)
            raise
        finally:
            self.running -= 1
        if isinstance(outcome, type):
            raise outcome
        return outcome


@pytest.mark.parametrize(
    ("plans", "starts", "end"),
    [
        pytest.param([(1, "won")], [0], 1, id="a quick attempt runs alone"),
        pytest.param([(100, "lost"), (1, "won")], [0, 2], 4, id="the hedge wins"),
        pytest.param([(3, "won"), (100, "lost")], [0, 2], 4, id="the first wins"),
        pytest.param([(9, "won"), (1, ConnectionError)], [0, 2], 9, id="the hedge fails"),
        pytest.param([(3, ConnectionError), (7, "won")], [0, 2], 9, id="the first fails"),
        pytest.param([(9, "won"), (1, "busy")], [0, 2], 9, id="a value is rejected"),
        pytest.param([(3, ConnectionError), (1, "won")], [0, 2], 3, id="both end at once"),
        pytest.param([(3, TimeoutError)] * 2 + [(1, "won")], [0, 2, 7], 8, id="both fail"),
    ],
)
@on_virtual_time
async def test_the_first_good_outcome_wins_and_the_loser_is_awaited(plans, starts, end):
    racers = Racers(*plans)
    policy = retry(hedge_after=2, backoff=EXACT, on_result=lambda value: value == "busy")
    assert await policy(racers)() == "won"
    assert (racers.starts, elapsed(), racers.running) == (starts, end, 0)


class ThrottledError(ConnectionError):
    retry_after = 20


@pytest.mark.parametrize("last", [(3, ConnectionError), (100, "late")])
@on_virtual_time
async def test_the_wait_that_a_failed_racer_was_asked_for_is_not_shortened(last):
    racers = Racers(last, (0.5, ThrottledError), (1, "won"))
    assert await retry(hedge_after=2, attempt_timeout=5).call(racers) == "won"
    assert 22.5 <= racers.starts[2] <= 23.5


@on_virtual_time
async def test_a_timeout_keeps_the_error_of_a_failed_racer_as_its_cause():
    with pytest.raises(TimeoutError) as caught:
        await retry(hedge_after=2, timeout=5).call(Racers((100, "late"), (1, ConnectionError)))
    assert type(caught.value.__cause__) is ConnectionError


@on_virtual_time
async def test_a_fatal_error_ends_the_race():
    racers = Racers((100, "lost"), (1, KeyError))
    with pytest.raises(KeyError):
        await retry(hedge_after=2).call(racers)
    assert (elapsed(), racers.running) == (4, 0)


@pytest.mark.parametrize(
    "limit", [{"attempts": 1}, {"budget": RetryBudget(ratio=0, min_per_second=0)}]
)
@on_virtual_time
async def test_a_hedge_needs_an_attempt_and_the_budget(limit):
    racers = Racers((100, "slow"), (1, "quick"))
    assert await retry(hedge_after=2, **limit).call(racers) == "slow"


@on_virtual_time
async def test_hedges_count_as_attempts():
    racers = Racers(*[(5, ConnectionError)] * 9)
    with pytest.raises(ConnectionError, match="after 3 attempts"):
        await retry(attempts=3, hedge_after=2).call(racers)
    assert len(racers.starts) == 3


@on_virtual_time
async def test_the_timeout_stops_both_racers():
    racers = Racers((100, None), (100, None))
    with pytest.raises(TimeoutError):
        await retry(hedge_after=2, timeout=5).call(racers)
    assert (elapsed(), racers.running) == (6, 0)


@pytest.mark.parametrize("cancels", [[2.5], [2.5, 3], [3.5]])
@on_virtual_time
async def test_no_racer_outlives_a_cancelled_call(cancels):
    racers = Racers((100, "lost"), (1, "won"))
    task = asyncio.create_task(retry(hedge_after=2).call(racers))
    for moment in cancels:
        asyncio.get_running_loop().call_at(moment, task.cancel)
    await asyncio.wait([task])
    assert (task.cancelled(), racers.running) == (True, 0)


@on_virtual_time
async def test_a_cancelled_anyio_scope_waits_for_the_racers_without_spinning():
    racers = Racers((100, None), (100, None))
    with anyio.move_on_after(5):
        await retry(hedge_after=2).call(racers)
    assert (elapsed(), racers.running) == (6, 0)


async def test_a_race_on_a_real_loop_leaves_no_task():
    waits, before = [600, 0], asyncio.all_tasks()
    assert await retry(hedge_after=0.001).call(lambda: asyncio.sleep(waits.pop(0), "won")) == "won"
    assert asyncio.all_tasks() == before
