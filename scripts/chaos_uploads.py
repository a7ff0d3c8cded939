"""The rounds of `chaos.py` that upload: two versions, kills and faults, to one prefix."""

import contextlib
import signal
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from aioresilient.errors import IntegrityError, NotFoundError
from tests.support.data import KiB, MiB, blob
from tests.support.object_store import ObjectServer, is_part, is_write
from tests.support.processes import start_cli
from tests.support.s3 import KEY_ID, REGION, SECRET, s3_environment
from tests.support.uploads import URL, get, put, write_files

HUNG_AFTER = 60.0
FAULTS = {
    "slow down": lambda store, **which: store.reject(503, "SlowDown", **which),
    "error in a 200": lambda store, **which: store.reject(200, "InternalError", **which),
    "lost reply": lambda store, **which: store.bend(drop=True, **which),
    "delay": lambda store, **which: store.bend(delay=0.1, **which),
}


@dataclass
class UploadRound:
    sizes: list
    """Of each version's files."""
    faults: list
    """Each with the method of the requests that it hits, and how many."""
    roles: list
    """For each process: its version, and its signal, with the number of writes that come first."""


def draw(rng):
    def sizes():
        names = ["a", *rng.sample(["b", "c/d", "ü e"], rng.randrange(4))]
        return {name: rng.choice([9, 300 * KiB, 5 * MiB + 1, 11 * MiB]) for name in names}

    faults = [
        (name, rng.choice(["PUT", "POST"]), rng.randint(1, 3))
        for name in rng.sample(list(FAULTS), rng.randrange(3))
    ]
    fates = [None, signal.SIGKILL, signal.SIGTERM]
    roles = [
        (rng.randrange(2), rng.choice(fates), rng.randint(1, 10)) for _ in range(rng.randint(1, 3))
    ]
    return UploadRound([sizes(), sizes()], faults, roles)


def play(plan):
    """Raise AssertionError if a promise is broken. Return how each process ended."""
    versions = [
        {name: blob(size, f"{name}{number}") for name, size in sizes.items()}
        for number, sizes in enumerate(plan.sizes)
    ]
    with ObjectServer() as store, tempfile.TemporaryDirectory() as scratch:
        folders = [write_files(Path(scratch, str(n)), files) for n, files in enumerate(versions)]
        for name, method, times in plan.faults:
            FAULTS[name](store, when=lambda request, m=method: request.method == m, times=times)
        ends = play_roles(plan.roles, folders, store)
        store.unbend()
        store.drop_connections()

        keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET, "region": REGION}
        options = {"buckets": {"s3://bucket": {"endpoint": store.url, **keys}}}
        with contextlib.suppress(IntegrityError, NotFoundError):
            assert get(**options) in versions, "a mixture passed as whole"
        alone = len(plan.roles) == 1
        held = {part.data for part in store.stored_parts()}
        store.reset()
        version = plan.roles[0][0]
        put(folders[version], using=options)
        assert get(**options) == versions[version], "the last call left other files"
        again = [request for request in store.matching(is_part) if request.body in held]
        assert not (alone and again), "a part that the bucket held was sent again"
        assert not store.stored_parts(), "parts were left to be paid for"
    return ends


def play_roles(roles, folders, store):
    env = s3_environment(store.url)
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(start_cli("put", "-q", folders[version], URL, env=env))
            for version, _, _ in roles
        ]
        due = {c: role[1:] for c, role in zip(children, roles, strict=True) if role[1]}
        began = time.monotonic()
        while any(child.poll() is None for child in children):
            for child, (number, writes) in list(due.items()):
                if len(store.matching(is_write)) >= writes:
                    child.send_signal(number)
                    del due[child]
            assert time.monotonic() - began < HUNG_AFTER, "an upload hangs"
            time.sleep(0.005)
        ends = {0: "finished", -9: "killed", -15: "cancelled", 143: "cancelled"}
        if len({version for version, _, _ in roles}) > 1:
            ends[5] = "refused"  # The other version has taken the prefix over.
        for child in children:
            assert child.returncode in ends, child.stderr.read()
        return [ends[child.returncode] for child in children]
