"""Print the status of each URL on standard input, eight at a time, in constant memory.

python examples/check_urls.py < urls.txt
"""

import asyncio
import sys

import anyio
import httpx2

from aioresilient import RetryBudget, open_group, retry

# The budget keeps a host that is down from getting three requests for each of its URLs.
policy = retry(attempts=3, on_result=lambda reply: reply.status_code == 503, budget=RetryBudget())


async def check(client: httpx2.AsyncClient, url: str) -> None:
    try:
        response = await policy.call(client.head, url)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # Uncaught, it would end the group.
        print(type(error).__name__, url)
    else:
        print(response.status_code, url)


async def main() -> None:
    async with httpx2.AsyncClient() as client, open_group(limit=8) as group:
        async for line in anyio.wrap_file(sys.stdin):
            if url := line.strip():
                await group.start(check, client, url)


if __name__ == "__main__":
    asyncio.run(main())
