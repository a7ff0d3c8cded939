"""Callers take turns at a host's slots."""

import asyncio
import contextlib
import math
from time import monotonic

import pytest

from aioresilient._requests.adaptive_limit import START
from aioresilient._requests.host import SlotOwner
from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient._tasks.caller import Caller, current_caller
from tests.support.waiting import async_wait_until

pytestmark = pytest.mark.one_loop


async def request(limiter, host, caller):
    """One that is never answered, and ends only by being preempted."""
    current_caller.set(caller)
    slot = await limiter.acquire(host, SlotOwner(), urgent=False)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as slot.timer:
                slot.note_request(math.inf)
                await asyncio.Event().wait()
    finally:
        slot.timer = None
        limiter.release(slot)


@pytest.mark.parametrize("limit", [4, 8])
async def test_a_new_caller_takes_one_slot_however_far_the_limit_has_fallen(limit):
    limiter, old, new = ConnectionLimiter(128, None), Caller(), Caller()
    host = limiter.host("http://host")
    tasks = [asyncio.create_task(request(limiter, host, old)) for _ in range(8)]
    await async_wait_until(lambda: old.slots == 8)
    host.adaptive_limit.limit = limit
    tasks.append(asyncio.create_task(request(limiter, host, new)))
    try:
        await async_wait_until(lambda: new.slots)
        assert old.slots == 7
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize(("waited", "read", "limit"), [(100, 0, 4 * START), (10, 90, START)])
async def test_requests_that_only_wait_raise_the_limit_as_they_end(waited, read, limit):
    limiter = ConnectionLimiter(128, None)
    host = limiter.host("http://host")
    slots = [await limiter.acquire(host, SlotOwner(), urgent=False) for _ in range(START)]
    for _ in range(START):  # No step of this lets the loop run, so no tick comes between.
        slot = slots.pop(0)
        slot.answered_at, slot.received = monotonic() - read, 1
        slot.opened_at = slot.answered_at - waited
        host.note_answer(waited)
        limiter.release(slot)
        slots.append(await limiter.acquire(host, SlotOwner(), urgent=False))
    for slot in slots:
        limiter.release(slot)
    assert host.adaptive_limit.limit == limit
