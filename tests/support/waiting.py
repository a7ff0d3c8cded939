"""Wait on a condition in real time. Both return its first true value, or fail the test.

wait_until(lambda: server.bytes_sent > MiB)
await async_wait_until(lambda: server.active == 0)
"""

import asyncio
import time

_POLL = 0.005


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition did not hold within {timeout} s."
        time.sleep(_POLL)
    return value


async def async_wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition did not hold within {timeout} s."
        await asyncio.sleep(_POLL)
    return value
