"""One HTTP client's work for transports.py: `transport.py CLIENT URL SIZE STEP CONNECTIONS`.

It reads the file in ranges of STEP bytes, drops them, and prints its timings as JSON.
"""

import asyncio
import contextlib
import json
import os
import ssl
import sys
import time

import uvloop


@contextlib.asynccontextmanager
async def aioresilient(url, size, connections):
    from aioresilient._http.client import HttpClient
    from aioresilient._sources.http.reader import HttpReader

    session = HttpClient(max_idle=connections)
    buffers = [memoryview(bytearray(512 << 10)) for _ in range(connections)]

    async def read(start, stop):
        reader = HttpReader(
            session, url, {}, size=size, version=None, has_digest=True, locate=False
        )
        buffer, total = buffers.pop(), 0
        reply = await reader.open((start, stop))
        while count := await reply.readinto(buffer):
            total += count
        reply.close()
        buffers.append(buffer)
        return total

    yield read
    await session.aclose()


@contextlib.asynccontextmanager
async def httpx2(url, size, connections):
    import httpx2

    async def read(start, stop):
        async with client.stream("GET", url, headers=range_header(start, stop)) as response:
            return sum([len(piece) async for piece in response.aiter_raw()])

    limits = httpx2.Limits(max_connections=connections, max_keepalive_connections=connections)
    async with httpx2.AsyncClient(verify=context(), limits=limits, timeout=60) as client:
        yield read


@contextlib.asynccontextmanager
async def aiohttp(url, size, connections):
    import aiohttp

    async def read(start, stop):
        async with session.get(url, headers=range_header(start, stop)) as response:
            return sum([len(piece) async for piece in response.content.iter_any()])

    connector = aiohttp.TCPConnector(ssl=context(), limit=connections)
    async with aiohttp.ClientSession(connector=connector, read_bufsize=512 << 10) as session:
        yield read


CLIENTS = {
    "aioresilient": (aioresilient, "aioresilient._sources.http.reader"),
    "httpx2": (httpx2, "httpx2"),
    "aiohttp": (aiohttp, "aiohttp"),
}


def range_header(start, stop):
    return {"Range": f"bytes={start}-{stop - 1}"}


def context():
    return ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])


async def main(name, url, size, step, connections):
    client, module = CLIENTS[name]
    started = time.perf_counter()
    __import__(module)
    imported = time.perf_counter() - started
    starts = iter(range(0, size, step))

    async def work(read):
        return sum([await read(start, start + step) for start in starts])

    async with client(url, size, connections) as read:
        started, cpu = time.perf_counter(), time.process_time()
        total = sum(await asyncio.gather(*(work(read) for _ in range(connections))))
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    if total != size:
        sys.exit(f"{name} read {total} bytes of {size}")
    print(json.dumps({"import": imported, "seconds": seconds, "cpu": cpu}))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:3], *map(int, sys.argv[3:])))
