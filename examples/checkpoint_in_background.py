"""Upload each checkpoint while training goes on, in such a way that no failure can be lost.

    python examples/checkpoint_in_background.py s3://bucket/run/

The uploads are tasks of a group. One that fails ends the training at its next step, and the block
does not end before the last has finished. With a limit of one, a slow bucket holds the training
back instead of filling the disk.
"""

import asyncio
import random
import shutil
import sys
import tempfile
from pathlib import Path

from aioresilient import open_group, upload

STEPS, SAVE_EVERY = 30, 10


def train_step(weights: list[float]) -> None:
    weights[:] = [weight - 0.01 * random.gauss(weight, 1) for weight in weights]


def save(weights: list[float], folder: Path) -> None:
    folder.mkdir()
    (folder / "weights.txt").write_text("\n".join(map(str, weights)))


async def publish(folder: Path, url: str) -> None:
    manifest = await upload(folder, url)
    await asyncio.to_thread(shutil.rmtree, folder)
    print(manifest.source, flush=True)


async def main(run: str, scratch: Path) -> None:
    weights = [1.0] * 1000
    async with open_group(limit=1) as uploads:
        for step in range(1, STEPS + 1):
            await asyncio.to_thread(train_step, weights)
            if step % SAVE_EVERY == 0:
                folder = scratch / f"step-{step}"  # A new one, since the last may still be read.
                await asyncio.to_thread(save, weights, folder)
                await uploads.start(publish, folder, f"{run.rstrip('/')}/{folder.name}/")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(sys.argv[1], Path(scratch)))
