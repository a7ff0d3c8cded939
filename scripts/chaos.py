"""Mix wire faults, disk errors, kills, freezes, cancels and crowds, and check the promises.

    python scripts/chaos.py --seed 1 --rounds 1000
    python scripts/chaos.py --seed 1 --first 417 --rounds 1 --callers 0 --verbose  # one round again
    python scripts/chaos.py --seed 1 --rounds 0 --callers 2000     # one client, many callers
    python scripts/chaos.py --seed 1 --rounds 100 --uploads        # rounds that upload instead

The seed and a round's number fix its files, faults and fates. How its processes interleave is up to
the machine, so a race may need several tries. All stays on loopback and in a temporary folder.
"""

import argparse
import contextlib
import errno
import logging
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import chaos_service
import chaos_uploads

from aioresilient.errors import TransferError
from tests.support import actor, environment
from tests.support.data import KiB, blob
from tests.support.hub import Hub
from tests.support.messages import corrupt, ignore_range
from tests.support.targets import KINDS, WITH_DIGEST, make_target

QUIET = 0.4
"""Stands for the ten seconds after which a quiet owner is taken over."""
HUNG_AFTER = 60.0
LARGE = 256 * KiB

WIRE = {
    "cut": lambda rng: {"cut_after": rng.randrange(1, 300 * KiB)},
    "stall": lambda rng: {"stall_after": rng.randrange(200 * KiB)},
    "drop": lambda rng: {"drop": True},
    "delay": lambda rng: {"delay": rng.uniform(0, 0.1)},
    "close": lambda rng: {"close": True},
    "chunked": lambda rng: {"framing": "chunked"},
    "503": lambda rng: {"fn": lambda request, reply: reply.replace(503)},
    "429": lambda rng: {"fn": lambda request, reply: reply.replace(429, {"Retry-After": 0})},
    "no-range": lambda rng: {"fn": ignore_range},
    "corrupt": lambda rng: {"fn": corrupt, "times": 1},
}
FATES = ("finish", "finish", "crash", "kill", "cancel", "freeze", "hiccups")


@dataclass
class Role:
    fate: str
    options: dict = field(default_factory=dict)
    signals: list = field(default_factory=list)
    """Each with its time, in seconds after the wave's start."""


@dataclass
class Round:
    kind: str
    sizes: dict
    rate: float | None
    locks: str
    wire: dict
    waves: list
    """The roles of a wave run together."""


def draw(rng):
    kind = rng.choice(KINDS)
    sizes = {
        f"shard-{i}.bin": rng.randrange(LARGE + 1, 6 * LARGE) for i in range(rng.randint(1, 3))
    }
    sizes |= {
        f"a/b {i}/ü.json": rng.choice([0, 9, 3 * KiB, LARGE]) for i in range(rng.randrange(4))
    }
    faults = [name for name in WIRE if name != "corrupt" or kind in WITH_DIGEST]
    wire = {
        name: {"times": rng.randint(1, 3), **WIRE[name](rng)}
        for name in rng.sample(faults, rng.randrange(4))
    }
    waves = [
        [draw_role(rng) for _ in range(rng.choice([1, 1, 2, 3, 4]))]
        for _ in range(rng.randint(1, 2))
    ]
    locks = rng.choice(["real", "real", "real", "none", "granted"])
    return Round(kind, sizes, rng.choice([None, 4e6, 8e6]), locks, wire, waves)


def draw_role(rng):
    role, moment = Role(rng.choice(FATES)), rng.uniform(0, 0.25)
    match role.fate:
        case "crash":
            role.options["crash_at"] = rng.randint(1, 80)
        case "kill":
            role.signals = [(moment, signal.SIGKILL)]
        case "cancel":
            role.options["cancel_after"] = moment
        case "freeze":
            end = rng.choice([signal.SIGCONT, signal.SIGKILL])
            role.signals = [(moment, signal.SIGSTOP), (moment + rng.uniform(0.5, 2) * QUIET, end)]
        case "hiccups":
            steps = rng.sample(range(1, 80), rng.randint(1, 4))
            role.options["errors"] = {step: rng.choice([errno.EIO, errno.ESTALE]) for step in steps}
    return role


def play(plan, hub, folder):
    """Raise AssertionError if a promise is broken. Return how each process ended."""
    files = {name: blob(size, name) for name, size in plan.sizes.items()}
    target = make_target(plan.kind, hub, folder, files)
    target.bend(rate=plan.rate)
    for fault in plan.wire.values():
        target.bend(**fault)
    ends = [end for wave in plan.waves for end in play_wave(wave, target, plan.locks)]

    target.unbend()
    hub.drop_connections()
    hub.cdn.drop_connections()
    hub.reset()
    whole = sum(len(data) for name, data in target.found().items() if data == target.files[name])
    kept = max(whole, target.journaled()) if plan.kind in WITH_DIGEST else target.journaled()
    if plan.locks != "real" and target.leftovers():
        time.sleep(QUIET)  # Without locks, only time shows that an owner is dead.
    last = actor.run(target, quiet=QUIET, locks=plan.locks)
    assert last.error is None, f"the last call failed: {last.error!r}"
    target.check_done()
    if "corrupt" not in plan.wire and not last.progress[-1].retries:
        again = target.moved - (target.size - kept)
        assert again <= len(files), f"{again} bytes that were kept came again"
    return ends


def play_wave(roles, target, locks):
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(actor.start(target, quiet=QUIET, locks=locks, **role.options))
            for role in roles
        ]
        due = [(*each, c) for role, c in zip(roles, children, strict=True) for each in role.signals]
        due.sort(key=lambda event: event[0])
        began = time.monotonic()
        while not all(child.ended for child in children):
            while due and time.monotonic() - began >= due[0][0]:
                _, number, child = due.pop(0)
                child.signal(number)
            target.check_nothing_wrong()
            assert time.monotonic() - began < HUNG_AFTER, "a call hangs"
            time.sleep(0.015)
        reports = [child.result() for child in children]
    target.check_nothing_wrong()
    for role, report in zip(roles, reports, strict=True):
        assert report is None or report.error is None, f"{role.fate}: {report.error!r}"
    ends = ["killed" if r is None else "cancelled" if r.cancelled else "finished" for r in reports]
    assert "finished" not in ends or target.found() == target.files, "a call returned too early"
    return ends


def run_round(seed, number, verbose, uploads):
    plan = (chaos_uploads.draw if uploads else draw)(random.Random(f"{seed}:{number}"))
    if verbose:
        print(f"Round {number}: {plan}", flush=True)
    try:
        if uploads:
            return chaos_uploads.play(plan)
        with Hub() as hub, tempfile.TemporaryDirectory() as folder:
            return play(plan, hub, os.path.realpath(folder))
    except (AssertionError, TransferError):
        print(f"Round {number} of seed {seed} failed: {plan}\n{traceback.format_exc()}", flush=True)
        return ["failed"]


def run_service(seed, callers):
    """Say whether it has failed."""
    # Three wrong replies in a row may meet one file, whose caller would rightly fail.
    faults = {name: fault for name, fault in WIRE.items() if name != "corrupt"}
    with tempfile.TemporaryDirectory() as folder:
        try:
            ends = chaos_service.serve(seed, callers, faults, os.path.realpath(folder))
        except Exception:
            print(f"The long-lived client of seed {seed} failed:\n{traceback.format_exc()}")
            return True
    print(f"One client served {callers} callers: {dict(sorted(ends.items()))}")
    return False


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the number of the first round")
    parser.add_argument("--callers", type=int, default=200, help="of one client, after the rounds")
    parser.add_argument("--uploads", action="store_true", help="the rounds upload to a bucket")
    parser.add_argument("--jobs", type=int, default=3, help="rounds at once")
    parser.add_argument("--verbose", action="store_true", help="print each round's plan")
    args = parser.parse_args()
    logging.getLogger("aioresilient").setLevel(logging.ERROR)  # Faults are meant to cause warnings.
    began, ends = time.monotonic(), Counter()
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(args.jobs) as pool:
        for name in environment.inherited_settings():
            del os.environ[name]
        os.environ.update(environment.isolated_settings(home))
        numbers = range(args.first, args.first + args.rounds)
        run = partial(run_round, args.seed, verbose=args.verbose, uploads=args.uploads)
        for round_ends in pool.map(run, numbers):
            ends.update(round_ends)
        service_failed = args.callers and run_service(args.seed, args.callers)
    refused = f", {ends['refused']} lost the prefix to another upload" if args.uploads else ""
    print(
        f"Seed {args.seed}: {ends['failed']} of {args.rounds} rounds failed, in "
        f"{time.monotonic() - began:.0f} s. Processes: {ends['finished']} finished, "
        f"{ends['killed']} killed, {ends['cancelled']} cancelled{refused}."
    )
    return 1 if ends["failed"] or service_failed else 0


if __name__ == "__main__":
    sys.exit(main())
