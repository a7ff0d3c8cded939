"""Print a URL's text, riding out lost connections, timeouts, 5xx replies and rate limits.

python examples/retry_http.py URL
"""

import asyncio
import sys

import httpx2

from aioresilient import RetryEvent, retry


def tell(event: RetryEvent) -> None:
    reason = type(event.error).__name__
    print(f"attempt {event.attempt}: {reason}; waiting {event.delay:.1f} s", file=sys.stderr)


@retry(attempts=6, timeout=120, attempt_timeout=10, on_retry=tell)
async def read(client: httpx2.AsyncClient, url: str) -> str:
    response = await client.get(url)
    response.raise_for_status()  # A 503 is retried, after its Retry-After. A 404 is not.
    return response.text


async def main(url: str) -> None:
    async with httpx2.AsyncClient(follow_redirects=True) as client:
        print(await read(client, url))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
