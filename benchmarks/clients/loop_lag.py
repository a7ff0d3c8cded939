"""loop_lag.py SOURCE TO [SHA256]: await a download, and print this loop's p99 and worst lag."""

import asyncio
import statistics
import sys
import time

import aioresilient

PERIOD = 0.002


async def main(source, to, sha256=None):
    if sha256:
        download = asyncio.create_task(aioresilient.fetch(source, to, sha256=sha256))
    else:
        download = asyncio.create_task(aioresilient.prefetch(source, to=to))
    lags, due = [], time.monotonic()
    while not download.done():
        # On a fixed schedule, so that a long stall counts for every tick that it held up.
        due += PERIOD
        await asyncio.sleep(due - time.monotonic())
        lags.append(time.monotonic() - due)
    download.result()
    print(statistics.quantiles(lags, n=100, method="inclusive")[98], max(lags))


asyncio.run(main(*sys.argv[1:]))
