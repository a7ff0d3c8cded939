"""loop_lag.py SOURCE TO [SHA256]: await a download, and print this loop's p99 and worst lag.

Two more figures follow. A bystander, which is another process that only keeps time, shows what the
machine does to every loop: its p99, and ours over the ticks at which it was on time itself.
"""

import asyncio
import multiprocessing
import statistics
import sys
import time

from aioresilient import fetch, prefetch

PERIOD = 0.002
LATE = 0.010


async def lags_until(ended, due):
    lags = []
    while not ended():
        # On a fixed schedule, so that a long stall counts for every tick that it held up.
        due += PERIOD
        await asyncio.sleep(due - time.monotonic())
        lags.append(time.monotonic() - due)
    return lags


def stand_by(pipe, start):
    pipe.send(asyncio.run(lags_until(pipe.poll, start)))


async def watch(start, source, to, sha256=None):
    if sha256:
        download = asyncio.create_task(fetch(source, to, sha256=sha256))
    else:
        download = asyncio.create_task(prefetch(source, to=to))
    lags = await lags_until(download.done, start)
    download.result()
    return lags


def p99(lags):
    return statistics.quantiles(lags, n=100, method="inclusive")[98]


pipe, other_end = multiprocessing.Pipe()
start = time.monotonic() + 0.05
fork = multiprocessing.get_context("fork")
fork.Process(target=stand_by, args=(other_end, start), daemon=True).start()
time.sleep(max(0, start - time.monotonic()))
ours = asyncio.run(watch(start, *sys.argv[1:]))
pipe.send("stop")
theirs = pipe.recv()
undisturbed = [lag for lag, other in zip(ours, theirs, strict=False) if other < LATE]
print(p99(ours), max(ours), p99(theirs), p99(undisturbed))
