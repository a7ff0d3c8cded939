"""The part of `chaos.py` in which one long-lived client serves many callers at once.

Some callers want the same files, some give up, and some ask a host that is silent or refuses.
The Hub fails in bursts. Each healthy caller must get its files, and nothing may leak.
"""

import asyncio
import contextlib
import random
from collections import Counter
from pathlib import Path

from aioresilient import Client
from aioresilient._requests.descriptors import descriptors
from aioresilient.errors import AccessDeniedError
from tests.support import actor
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.hub import Hub
from tests.support.server import Server

AT_ONCE = 40
HUNG_AFTER = 120.0
FATES = ("finish",) * 4 + ("cancel", "timeout", "silent host", "denied")


def draw_models(rng):
    sizes = [9, 3 * KiB, 300 * KiB, 300 * KiB, 3 * MiB]
    return {
        f"org/m{model}": {
            f"{n}.bin": blob(rng.choice(sizes), f"{model}/{n}") for n in range(rng.randint(1, 6))
        }
        for model in range(12)
    }


class Service:
    def __init__(self, rng, faults, hub, bad_host, folder):
        self.rng, self.faults, self.hub, self.folder = rng, faults, hub, folder
        self.bad_host = bad_host
        self.models = draw_models(rng)
        self.client = Client(endpoint=hub.url, connections=rng.choice([4, 32, 128]))
        for name, files in self.models.items():
            hub.add(name, files)
        bad_host.bend(delay=600, when="silent")
        bad_host.refuse(403, when="denied")

    async def run(self, callers):
        ends = Counter()
        async with self.client:
            for first in range(0, callers, AT_ONCE):
                for fault in self.rng.sample(sorted(self.faults), 3):
                    self.hub.cdn.bend(times=self.rng.randint(1, 8), **self.faults[fault](self.rng))
                wave = [self.caller(n) for n in range(first, min(first + AT_ONCE, callers))]
                ends.update(await asyncio.wait_for(asyncio.gather(*wave), HUNG_AFTER))
                assert not actor.open_under(self.folder), "a call has left a file open"
                assert not +descriptors.in_use, f"{+descriptors.in_use} are still counted as held"
        return ends

    async def caller(self, number):
        rng, client, to = self.rng, self.client, self.folder / str(number)
        fate, name = rng.choice(FATES), rng.choice(sorted(self.models))
        moment = rng.uniform(0.001, 0.3)
        with contextlib.suppress(TimeoutError):
            match fate:
                case "silent host":
                    await client.fetch(f"{self.bad_host.url}/silent{number}", to, timeout=moment)
                    raise AssertionError("a silent host gave a file")
                case "denied":
                    with contextlib.suppress(AccessDeniedError):
                        await client.fetch(f"{self.bad_host.url}/denied{number}", to)
                        raise AssertionError("a file that is denied came")
                    return fate
                case "cancel":
                    await asyncio.wait_for(client.prefetch(name, to), moment)
                case _:
                    await client.prefetch(name, to, timeout=moment if fate == "timeout" else None)
            assert read_tree(to) == self.models[name], f"caller {number} got wrong files"
            return "finish"
        assert fate != "finish", f"caller {number} got another's timeout"
        return fate


def serve(seed, callers, faults, folder):
    """Raise an error if a promise is broken. Return how many callers met each fate."""
    with Hub() as hub, Server() as bad_host:
        service = Service(random.Random(f"{seed}:service"), faults, hub, bad_host, Path(folder))
        return asyncio.run(service.run(callers))
