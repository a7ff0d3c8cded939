import asyncio
import gc
import itertools
import weakref

import anyio
import pytest

from aioresilient import map_bounded, open_group, retry
from tests.support.scripts import AT_ONCE, Script
from tests.support.virtual_time import elapsed, on_virtual_time


class Jobs:
    """Sleeps that count themselves, and take a second to clean up after a cancel."""

    def __init__(self):
        self.started = self.running = self.peak = 0

    async def __call__(self, seconds, error=None):
        self.started += 1
        self.running += 1
        self.peak = max(self.peak, self.running)
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await asyncio.sleep(1)
            if error is None:
                raise
        finally:
            self.running -= 1
        if error is not None:
            raise error
        return seconds


async def stream(items):
    for item in items:
        yield item


@pytest.mark.parametrize("source", [list, iter, stream])
@on_virtual_time
async def test_map_keeps_the_order_and_the_slots_full(source):
    jobs = Jobs()
    assert await map_bounded(jobs, source([9, 1, 2, 3, 3]), limit=2) == [9, 1, 2, 3, 3]
    assert (jobs.peak, elapsed()) == (2, 9)
    assert await map_bounded(jobs, source([]), limit=2) == []


@on_virtual_time
async def test_map_reads_one_item_ahead_of_an_endless_input():
    items, jobs = itertools.count(1), Jobs()
    with anyio.move_on_after(5.5):
        await map_bounded(lambda _: jobs(1), items, limit=3)
    assert (jobs.started, next(items) - 1, jobs.running) == (18, 19, 0)


async def test_a_group_keeps_nothing_of_finished_tasks():
    class Item:
        pass

    async def echo(item):
        return item

    alive, most = weakref.WeakSet(), 0
    async with open_group(limit=4) as group:
        for _ in range(1000):
            alive.add(item := Item())
            await group.start(echo, item)
            most = max(most, len(alive))
    assert most < 16


@on_virtual_time
async def test_the_first_failure_cancels_the_rest_and_is_raised_plainly():
    jobs, first = Jobs(), KeyError("first")
    first.__context__ = context = ValueError()
    plans = [(100, None), (2, first), (100, OSError()), (1, None), (1, None)]
    with pytest.raises(KeyError) as caught:
        await map_bounded(lambda plan: jobs(*plan), plans, limit=3)
    assert (caught.value, first.__context__) == (first, context)
    assert first.__notes__ == ["1 more failed before the group had stopped: OSError"]
    assert (jobs.started, jobs.running, elapsed()) == (3, 0, 3)


async def test_nothing_starts_after_a_failure():
    script = Script(KeyError)
    with pytest.raises(KeyError):
        await map_bounded(lambda _: script.asynchronously(), range(100), limit=8)
    assert script.calls == 1


@on_virtual_time
async def test_a_failing_input_cancels_the_tasks():
    async def items():
        yield 100
        await asyncio.sleep(1)
        raise KeyError

    jobs = Jobs()
    with pytest.raises(KeyError):
        await map_bounded(jobs, items(), limit=2)
    assert (jobs.running, elapsed()) == (0, 2)


@pytest.mark.parametrize("count", [2, 5], ids=["at the end", "waiting for a slot"])
@pytest.mark.parametrize("cancels", [[1], [1, 1.5]])
@on_virtual_time
async def test_no_task_outlives_a_cancelled_block(count, cancels):
    jobs = Jobs()
    task = asyncio.create_task(map_bounded(jobs, [100] * count, limit=2))
    for moment in cancels:
        asyncio.get_running_loop().call_at(moment, task.cancel)
    await asyncio.wait([task])
    assert (task.cancelled(), jobs.started, jobs.running, elapsed()) == (True, 2, 0, 2)


@pytest.mark.parametrize("turns", range(8))
async def test_a_cancel_at_any_turn_of_the_loop_is_obeyed(turns):
    before = asyncio.all_tasks()
    task = asyncio.create_task(map_bounded(asyncio.sleep, [0, 0, 600], limit=2))
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert asyncio.all_tasks() == before


async def test_a_timeout_around_a_group_is_a_timeout():
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await map_bounded(asyncio.sleep, [600] * 3, limit=2)
    assert asyncio.current_task().cancelling() == 0


@on_virtual_time
async def test_the_callers_cancel_scopes_hold_in_the_tasks():
    async def deadline():
        return anyio.current_effective_deadline()

    jobs = Jobs()
    with anyio.move_on_after(5) as outer:
        async with open_group(limit=2) as group:
            assert await (await group.start(deadline)) == outer.deadline
            await group.start(jobs, 100)
            with anyio.CancelScope(shield=True):
                await asyncio.sleep(10)
                assert jobs.running == 0
    assert outer.cancelled_caught


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # anyio leaves it so.
async def test_a_task_cancelled_before_its_first_step_is_not_waited_for():
    async def block():
        async with open_group(limit=1) as group:
            before = asyncio.all_tasks()
            await group.start(asyncio.sleep, 600)
            (asyncio.all_tasks() - before).pop().cancel()

    with pytest.raises(RuntimeError, match="unfinished"):
        await block()
    gc.collect()


@pytest.mark.parametrize("count", [1, 5])
async def test_a_failed_group_can_be_retried(count):
    script = Script(ConnectionError, ConnectionError, "done")
    call = retry(backoff=AT_ONCE).call
    results = await call(map_bounded, lambda _: script.asynchronously(), range(count), limit=1)
    assert results == ["done"] * count


@on_virtual_time
async def test_a_handle_gives_the_result_inside_the_block_and_after_it():
    async with open_group(limit=2) as group:
        quick = await group.start(asyncio.sleep, 1, result="quick")
        slow = await group.start(asyncio.sleep, 5, result="slow")
        assert (await quick, elapsed(), slow.done()) == ("quick", 1, False)
        with pytest.raises(RuntimeError, match="still running"):
            slow.result()
    assert slow.result() == await slow == "slow"
    with pytest.raises(RuntimeError):
        await group.start(asyncio.sleep, 1)


@on_virtual_time
async def test_awaiting_a_failed_handle_raises_its_error_once():
    async def block():
        async with open_group(limit=1) as group:
            await (await group.start(Jobs(), 1, KeyError()))

    with pytest.raises(KeyError) as caught:
        await block()
    assert not hasattr(caught.value, "__notes__")


@on_virtual_time
async def test_cancel_ends_the_block_without_an_error():
    jobs = Jobs()
    async with open_group(limit=2) as group:
        running = await group.start(jobs, 100)
        await asyncio.sleep(1)
        unstarted = await group.start(jobs, 100)
        group.cancel()
        await asyncio.sleep(100)
    assert (jobs.started, jobs.running, elapsed()) == (1, 0, 2)
    for handle in (running, unstarted):
        with pytest.raises(RuntimeError, match="was cancelled"):
            handle.result()


async def test_a_task_cancelled_from_outside_is_not_passed_off_as_done():
    abandoned = asyncio.Future()
    abandoned.cancel()
    with pytest.raises(RuntimeError, match="unfinished"):
        await map_bounded(lambda _: abandoned, range(3), limit=2)


async def test_misuse_says_what_to_write():
    with pytest.raises(ValueError, match="limit must be at least 1"):
        await map_bounded(asyncio.sleep, [], limit=0)
    async with open_group(limit=1) as group:
        with pytest.raises(TypeError, match="pass the function itself"):
            await group.start(asyncio.Future())
