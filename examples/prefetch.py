"""Put a model into the Hugging Face cache, and look at each file as soon as it has landed.

python examples/prefetch.py [org/name]
"""

import asyncio
import sys

from aioresilient import start_prefetch
from aioresilient.errors import TransferError


async def main(model: str) -> None:
    async with start_prefetch(model, weights="safetensors") as job:
        async for file in job:  # A real program would load each shard here.
            print(f"{file.stat().st_size:>14,}  {file.name}", file=sys.stderr)
        print(await job)


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else "sentence-transformers/all-MiniLM-L6-v2"))
    except TransferError as error:
        sys.exit(str(error))
