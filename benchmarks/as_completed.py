"""What `as_completed` costs for each item, beside aiometer's `amap` in the same run.

    python benchmarks/as_completed.py [ITEMS]

Exits with 1 if it costs more than aiometer at any limit.
"""

import asyncio
import platform
import sys
import time
from importlib.metadata import version

import aiometer

from aioresilient import as_completed

LIMITS = (1, 8, 100, 1000)
ROUNDS = 7


async def call(number):
    await asyncio.sleep(0)
    return number


def theirs(items, limit):
    return aiometer.amap(call, items, max_at_once=limit)


def ours(items, limit):
    return as_completed(call, items, limit=limit)


async def microseconds(contender, items, limit):
    started = time.perf_counter()
    async with contender(items, limit) as results:
        total = sum([result async for result in results])
    assert total == sum(items)
    return (time.perf_counter() - started) / len(items) * 1e6


def main(count=10_000):
    print(f"Python {platform.python_version()}, aiometer {version('aiometer')}, µs per item")
    print(f"{'limit':>6}{'aiometer':>10}{'ours':>8}{'ratio':>8}")
    ratios = []
    for limit in LIMITS:
        rounds = [
            [asyncio.run(microseconds(each, range(count), limit)) for each in (theirs, ours)]
            for _ in range(ROUNDS)
        ]
        peer, own = (min(times) for times in zip(*rounds, strict=True))
        ratios.append(own / peer)
        print(f"{limit:6}{peer:10.1f}{own:8.1f}{own / peer:8.2f}")
    return max(ratios) > 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
