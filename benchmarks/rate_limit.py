"""What `RateLimit` costs beside aiolimiter in the same run, and how well it holds its rate.

    python benchmarks/rate_limit.py [SECONDS]

SECONDS is the length of each run at a rate. Exits with 1 if a call costs more than it does there,
or if a rate is off by more than 2%.
"""

import asyncio
import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from aiolimiter import AsyncLimiter

from aioresilient import RateLimit

ROUNDS = 7
FREE_CALLS = 20_000
QUEUED_RATE = 5_000
RATES = (50, 500, 5_000)
TOLERANCE = 0.02


async def enter(limit, calls, starts):
    for _ in range(calls):
        async with limit:
            starts.append(time.perf_counter())


def enter_blocking(limit, calls, starts):
    for _ in range(calls):
        with limit:
            starts.append(time.perf_counter())


async def in_tasks(limit, tasks, calls, starts):
    await asyncio.gather(*[enter(limit, calls // tasks, starts) for _ in range(tasks)])


def cpu_per_call(limit, tasks, calls):
    started = time.process_time()
    asyncio.run(in_tasks(limit, tasks, calls, []))
    return (time.process_time() - started) / calls * 1e6


def costs(seconds):
    """Each case's ratio of CPU time. A short period makes nearly every call of a backlog queue."""
    queued = max(1000, int(QUEUED_RATE * seconds / 10))
    cases = {
        "with room": (1e9, 1, 1, FREE_CALLS),
        "100 tasks queue": (QUEUED_RATE / 100, 0.01, 100, queued),
        "1,000 tasks queue": (QUEUED_RATE / 100, 0.01, 1000, queued // 1000 * 1000),
    }
    print(f"{'µs of CPU per call':20}{'aiolimiter':>12}{'ours':>8}{'ratio':>8}")
    for name, (rate, per, tasks, calls) in cases.items():
        rounds = [
            [
                cpu_per_call(limit, tasks, calls)
                for limit in (AsyncLimiter(rate, per), RateLimit(rate, per=per))
            ]
            for _ in range(ROUNDS)
        ]
        peer, own = (min(times) for times in zip(*rounds, strict=True))
        print(f"{name:20}{peer:12.2f}{own:8.2f}{own / peer:8.2f}")
        yield own / peer


def one_loop(limit, calls, starts):
    asyncio.run(in_tasks(limit, 10, calls, starts))


def loops_and_threads(limit, calls, starts):
    with ThreadPoolExecutor(4) as pool:
        drivers = [one_loop, enter_blocking] * 2
        for done in [pool.submit(driver, limit, calls // 4, starts) for driver in drivers]:
            done.result()


def errors(seconds):
    """Each case's relative error, from the first start to the last."""
    print(f"{'calls a second':20}" + "".join(f"{rate:>10}" for rate in RATES))
    for name, driver in {
        "one thread": enter_blocking,
        "ten tasks": one_loop,
        "2 loops, 2 threads": loops_and_threads,
    }.items():
        measured = []
        for rate in RATES:
            starts = []
            driver(RateLimit(rate), int(rate * seconds), starts)
            measured.append((len(starts) - 1) / (max(starts) - min(starts)))
            yield abs(measured[-1] / rate - 1)
        print(f"{name:20}" + "".join(f"{rate:10.1f}" for rate in measured))


def main(seconds=4.0):
    if seconds < 2:
        sys.exit("Give at least 2 seconds: the calls of the first second start at once.")
    print(f"Python {platform.python_version()}, aiolimiter {version('aiolimiter')}")
    ratio, error = max(costs(seconds)), max(errors(seconds))
    print(f"The worst rate is off by {error:.2%}.")
    return ratio > 1 or error > TOLERANCE


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
