"""`lock_of(source, **options)`: what `Client.resolve` gives, as read back from its JSON."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from aioresilient import Client, Manifest


def lock_of(source, **options):
    with Client() as client, ThreadPoolExecutor(1) as thread:  # The test may have a loop running.
        manifest = thread.submit(asyncio.run, client.resolve(source, **options)).result()
    return Manifest.from_json(manifest.to_json())
