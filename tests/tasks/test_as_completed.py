import asyncio
import contextlib
import itertools
import weakref

import anyio
import pytest

from aioresilient import as_completed
from tests.support.virtual_time import elapsed, on_virtual_time
from tests.tasks.test_anyio_group import Jobs, stream


async def collect(function, items, **options):
    async with as_completed(function, items, **options) as results:
        return [(result, elapsed()) async for result in results]


@pytest.mark.parametrize("source", [list, iter, stream])
@on_virtual_time
async def test_results_come_as_they_finish(source):
    jobs = Jobs()
    assert await collect(jobs, source([9, 1, 2, 3]), limit=2) == [(1, 1), (2, 3), (3, 6), (9, 9)]
    assert jobs.peak == 2
    assert await collect(jobs, source([]), limit=2) == []


@on_virtual_time
async def test_a_slow_input_holds_back_no_result():
    async def items():
        yield 1
        await asyncio.sleep(100)
        yield 2

    assert await collect(Jobs(), items(), limit=2) == [(1, 1), (2, 102)]


@on_virtual_time
async def test_a_slow_reader_slows_an_endless_input():
    items, jobs = itertools.count(), Jobs()
    async with as_completed(lambda _: jobs(1), items, limit=3) as results:
        await anext(results)
        await asyncio.sleep(100)
    assert jobs.started == next(items) == 4


async def test_results_that_were_read_are_not_kept():
    class Result:
        pass

    async def make(_):
        alive.add(result := Result())
        return result

    alive = weakref.WeakSet()
    async with as_completed(make, range(1000), limit=4) as results:
        assert max([len(alive) async for _ in results]) < 8


@on_virtual_time
async def test_a_failure_cancels_the_calls_but_not_the_reader():
    jobs, seen = Jobs(), []
    plans = [(1, None), (2, None), (3, KeyError()), (100, None)]
    async with as_completed(lambda plan: jobs(*plan), plans, limit=4) as results:
        for _ in range(2):
            seen.append(await anext(results))
            await asyncio.sleep(10)
            assert jobs.running == 0
        with pytest.raises(KeyError):
            await anext(results)
    assert (seen, elapsed()) == ([1, 2], 21)


@on_virtual_time
async def test_errors_can_be_results_but_not_those_of_the_input():
    jobs, error = Jobs(), KeyError()
    plans = [(2, None), (1, error), (3, None)]
    results = await collect(lambda plan: jobs(*plan), plans, limit=3, return_exceptions=True)
    assert results == [(error, 1), (2, 2), (3, 3)]
    with pytest.raises(ZeroDivisionError):
        await collect(jobs, (1 / n for n in (1, 0)), limit=3, return_exceptions=True)


@pytest.mark.parametrize("error", [None, KeyError])
@on_virtual_time
async def test_leaving_the_block_cancels_the_rest_and_waits_for_it(error):
    jobs = Jobs()
    with pytest.raises(error) if error else contextlib.nullcontext():
        async with as_completed(jobs, [1, 100, 100], limit=3) as results:
            await anext(results)
            if error:
                raise error
    assert (jobs.running, elapsed(), asyncio.current_task().cancelling()) == (0, 2, 0)


async def test_a_block_that_reads_nothing_starts_nothing():
    jobs = Jobs()
    async with as_completed(jobs, itertools.count(), limit=3):
        pass
    assert jobs.started == 0


@on_virtual_time
async def test_timeouts_around_the_block_work():
    jobs = Jobs()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await collect(jobs, [100] * 3, limit=2, return_exceptions=True)
    with pytest.raises(TimeoutError), anyio.fail_after(1):
        await collect(jobs, [100] * 3, limit=2, return_exceptions=True)
    assert (jobs.running, elapsed()) == (0, 4)


@pytest.mark.parametrize("turns", range(8))
async def test_a_cancel_at_any_turn_of_the_loop_is_obeyed(turns):
    before = asyncio.all_tasks()
    task = asyncio.create_task(collect(asyncio.sleep, [0, 0, 600], limit=2))
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert asyncio.all_tasks() == before


@on_virtual_time
async def test_a_generator_may_yield_in_the_block_and_be_closed_by_another_task():
    async def relay():
        async with as_completed(jobs, [1, 100], limit=2) as results:
            async for result in results:
                yield result

    jobs, generator = Jobs(), relay()
    assert await anext(generator) == 1
    await asyncio.ensure_future(generator.aclose())
    assert (jobs.running, elapsed()) == (0, 2)


async def test_undone_work_is_not_passed_off_as_the_end():
    abandoned = asyncio.Future()
    abandoned.cancel()
    with pytest.raises(RuntimeError, match="unfinished"):
        await collect(lambda _: abandoned, range(3), limit=2, return_exceptions=True)
    with pytest.raises(RuntimeError, match="StopAsyncIteration"):
        await collect(anext, [stream([])], limit=2)


async def test_misuse_says_what_to_write():
    with pytest.raises(ValueError, match="limit must be at least 1"):
        as_completed(asyncio.sleep, [], limit=0)
    block = as_completed(asyncio.sleep, [0], limit=1)
    with pytest.raises(RuntimeError, match="async with as_completed"):
        aiter(block)
    async with block as results:
        pass
    with pytest.raises(RuntimeError, match="async with as_completed"):
        await anext(results)
    with pytest.raises(RuntimeError, match="has been used"):
        await block.__aenter__()


@on_virtual_time
async def test_an_error_in_the_block_leaves_no_other_reader_waiting():
    with contextlib.suppress(KeyError):
        async with as_completed(asyncio.sleep, [9, 9], limit=2) as results:
            reader = asyncio.ensure_future(anext(results, "end"))
            await asyncio.sleep(1)
            raise KeyError
    assert await asyncio.wait_for(reader, 5) == "end"
