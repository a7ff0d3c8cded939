"""The group with asyncio's own cancellation, as the engine uses it."""

import asyncio

import pytest

from aioresilient._tasks.group import Group, map_bounded
from tests.support.virtual_time import elapsed, on_virtual_time


def together(coroutines):
    return map_bounded(lambda coroutine: coroutine, coroutines, limit=9)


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
async def test_a_map_keeps_the_order():
    assert await together(asyncio.sleep(seconds, seconds) for seconds in (3, 1, 2)) == [3, 1, 2]
    assert (await together([]), elapsed()) == ([], 3)


@pytest.mark.parametrize(
    ("kind", "raised"), [(KeyError, KeyError), (asyncio.CancelledError, RuntimeError)]
)
@on_virtual_time
async def test_the_first_failure_stops_the_rest_and_is_raised_plainly(kind, raised):
    stopped = []
    with pytest.raises(raised):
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
async def test_a_free_slot_takes_the_next_item():
    await map_bounded(asyncio.sleep, [6, 1, 2, 3], limit=2)
    assert elapsed() == 6


@pytest.mark.parametrize("awaits", [False, True])
@on_virtual_time
async def test_its_own_cancel_ends_with_the_block(awaits):
    stopped = []
    async with Group(limit=1) as group:
        await group.start(slow_to_stop, stopped)
        await asyncio.sleep(1)
        group.cancel()
        if awaits:
            await asyncio.sleep(100)
    await asyncio.sleep(1)
    assert (stopped, elapsed(), asyncio.current_task().cancelling()) == ([2], 3, 0)


@pytest.mark.parametrize("failure_at", [1, 2])
@on_virtual_time
async def test_a_failure_does_not_swallow_a_cancel(failure_at):
    async def fail_regardless():
        try:
            await asyncio.sleep(failure_at)
        finally:
            raise KeyError

    task = asyncio.create_task(together([fail_regardless(), slow_to_stop([]), asyncio.sleep(9)]))
    asyncio.get_running_loop().call_at(1.5, task.cancel)
    await asyncio.wait([task])
    assert task.cancelled()
