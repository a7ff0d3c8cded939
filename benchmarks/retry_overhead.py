"""What a retry decorator adds to a call that succeeds, beside tenacity in the same run.

    python benchmarks/retry_overhead.py

Exits with 1 if the same policy costs more than a tenth of what it does there.
"""

import asyncio
import platform
import sys
import time
from importlib.metadata import version

import tenacity

from aioresilient import CircuitBreaker, RetryBudget, retry

CALLS = 2_000
ROUNDS = 15
TARGET = 0.1


def blocking(number):
    return number


async def awaitable(number):
    return number


def time_blocking(function):
    started = time.perf_counter()
    for number in range(CALLS):
        function(number)
    return time.perf_counter() - started


def time_async(function):
    async def calls():
        started = time.perf_counter()
        for number in range(CALLS):
            await function(number)
        return time.perf_counter() - started

    return asyncio.run(calls())


def overheads(function, timer, decorators):
    """Microseconds that each decorator adds to a call, in the best of interleaved rounds."""
    contenders = [function, *(decorator(function) for decorator in decorators)]
    rounds = [[timer(contender) for contender in contenders] for _ in range(ROUNDS)]
    bare, *decorated = (min(times) for times in zip(*rounds, strict=True))
    return [(seconds - bare) / CALLS * 1e6 for seconds in decorated]


def main():
    peer = tenacity.retry(
        retry=tenacity.retry_if_exception_type(ConnectionError),
        stop=tenacity.stop_after_attempt(5),
        wait=tenacity.wait_random_exponential(multiplier=0.1, max=30),
        reraise=True,
    )
    plain = retry(on=ConnectionError, attempts=5)
    full = retry(timeout=60, budget=RetryBudget(), breaker=CircuitBreaker())

    print(f"Python {platform.python_version()}, tenacity {version('tenacity')}, µs added per call")
    print(f"{'':10}{'tenacity':>10}{'ours':>8}{'ratio':>8}   with timeout, budget and breaker")
    ratios = []
    for name, function, timer in (
        ("def", blocking, time_blocking),
        ("async def", awaitable, time_async),
    ):
        theirs, ours, with_all = overheads(function, timer, [peer, plain, full])
        ratios.append(ours / theirs)
        print(f"{name:10}{theirs:10.2f}{ours:8.2f}{ours / theirs:8.3f}   {with_all:.2f}")
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
