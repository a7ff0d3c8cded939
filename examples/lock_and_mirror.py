"""Pin a model, copy it to a shared folder and a bucket, and fetch it again from those two.

    pip install 'aioresilient[s3]'
    python examples/lock_and_mirror.py org/name s3://bucket/prefix WORK_FOLDER

It uploads to the bucket, with the credentials in the usual AWS_* variables.
"""

import asyncio
import os
import sys
from pathlib import Path

import obstore

from aioresilient import Client, Manifest


def upload(manifest: Manifest, folder: Path, bucket: str) -> None:
    """aioresilient only reads buckets; any tool will do for filling one."""
    plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    store = obstore.store.from_url(bucket, client_options={"allow_http": plain_http})
    for file in manifest.files:
        store.put(file.path, folder / file.path)


async def publish(model: str, lock_file: Path, shared: Path, bucket: str) -> None:
    """Once, on a machine that reaches the Hub."""
    async with Client() as client:
        manifest = await client.resolve(model, weights="safetensors")
        await client.download(manifest, shared, progress=True)
    await asyncio.to_thread(lock_file.write_text, manifest.to_json(), encoding="utf-8")
    await asyncio.to_thread(upload, manifest, shared, bucket)


async def deploy(lock_file: Path, shared: Path, bucket: str, to: Path) -> Path:
    """On every node. Each file is checked against the digest in the lock file."""
    manifest = Manifest.from_json(await asyncio.to_thread(lock_file.read_bytes))
    async with Client() as client:
        return await client.download(manifest, to, mirrors=[shared, bucket], progress=True)


async def main(model: str, bucket: str, work: Path) -> None:
    lock_file, shared = work / "model.lock.json", work / "shared"
    await publish(model, lock_file, shared, bucket)
    os.environ["HF_HUB_OFFLINE"] = "1"  # To show that the Hub is no longer needed.
    print(await deploy(lock_file, shared, bucket, work / "node"))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
