"""The I/O loop's own small tools."""

import asyncio

import pytest

from aioresilient._tasks.allowance import Allowance
from aioresilient._tasks.crew import Bell, in_lanes, together
from tests.support.virtual_time import elapsed, on_virtual_time


async def slow_to_stop(stopped):
    try:
        await asyncio.sleep(100)
    finally:
        await asyncio.sleep(1)
        stopped.append(elapsed())


async def fail_after(seconds, error):
    await asyncio.sleep(seconds)
    raise error


@on_virtual_time
async def test_together_keeps_the_order():
    assert await together(asyncio.sleep(seconds, seconds) for seconds in (3, 1, 2)) == [3, 1, 2]
    assert (await together([]), elapsed()) == ([], 3)


@pytest.mark.parametrize("kind", [KeyError, asyncio.CancelledError])
@on_virtual_time
async def test_the_first_failure_stops_the_rest_and_is_raised_plainly(kind):
    stopped = []
    with pytest.raises(kind):
        await together([slow_to_stop(stopped), fail_after(2, kind), fail_after(9, OSError)])
    assert stopped == [3]


@on_virtual_time
async def test_a_second_cancel_does_not_cut_the_clean_up_short():
    stopped = []
    task = asyncio.create_task(together([slow_to_stop(stopped), slow_to_stop(stopped)]))
    for moment in (1, 1.5):
        asyncio.get_running_loop().call_at(moment, task.cancel)
    await asyncio.wait([task])
    assert (task.cancelled(), stopped) == (True, [2, 2])


@on_virtual_time
async def test_a_free_lane_takes_the_next_item():
    await in_lanes(asyncio.sleep, [6, 1, 2, 3], 2)
    assert elapsed() == 6


@on_virtual_time
async def test_a_ring_is_heard_once_even_if_it_came_first():
    bell = Bell()
    bell.ring()
    await bell.wait(5)
    await bell.wait(7)
    assert elapsed() == 7


async def hold(allowance, amount, seconds):
    await allowance.take(amount)
    got = elapsed()
    await asyncio.sleep(seconds)
    allowance.give(amount)
    return got


@on_virtual_time
async def test_an_allowance_serves_in_order_so_that_a_large_share_does_not_starve():
    allowance = Allowance(10)
    holders = (hold(allowance, amount, 1) for amount in (6, 10, 1, 9, 1))
    assert await asyncio.gather(*holders) == [0, 1, 2, 2, 3]


@on_virtual_time
async def test_a_share_above_the_total_is_served_alone():
    allowance = Allowance(10)
    holders = (hold(allowance, amount, 1) for amount in (50, 1, 50, 10))
    assert await asyncio.gather(*holders) == [0, 1, 2, 3]


@pytest.mark.parametrize("granted", [False, True])
@on_virtual_time
async def test_a_cancelled_waiter_neither_keeps_its_share_nor_blocks_the_queue(granted):
    allowance = Allowance(10)
    await allowance.take(5)
    large, small = (asyncio.create_task(hold(allowance, amount, 0)) for amount in (10, 5))
    await asyncio.sleep(1)
    if granted:
        allowance.give(5)
    large.cancel()
    assert await small == 1
    if not granted:
        allowance.give(5)
    await allowance.take(10)
