"""One call in a process of its own, on a host that misbehaves as it is told to.

    with start(target, locks="none", crash_at=7) as child:      # see `Fate`, and `zygote.fork`
        report = child.result()                                 # a `Report`; None if it was killed
    report = run(target, ...)

A step is a system call that changes a file, a folder or a lock. They are counted from 1.
"""

import asyncio
import contextlib
import errno
import fcntl
import gc
import importlib
import logging
import os
import signal
import threading
import time
from dataclasses import dataclass, field

from aioresilient import Backoff, Client, Retry
from aioresilient._api.client import with_timeouts
from aioresilient._model.settings import Timeouts
from aioresilient._store import leftovers
from aioresilient.errors import TransferError
from tests.support.waiting import wait_until
from tests.support.zygote import fork

# Once, and not in each child, which as another user may be unable to read them.
for late in ("uvloop", "encodings.idna", "shutil"):
    importlib.import_module(late)
for late in ("_engine.engine", "_workers.supervisor", "_sources.http.reader"):
    importlib.import_module(f"aioresilient.{late}")

_STEPS = "open pwrite write fsync ftruncate posix_fallocate utime"
_STEPS += " rename replace link symlink unlink mkdir rmdir"


@dataclass(frozen=True, kw_only=True)
class Fate:
    locks: str = "real"
    """Or "none", where they raise, or "granted", where they exclude nobody."""
    crash_at: int | None = None
    """SIGKILL before this step, or halfway through it if it is a write."""
    errors: dict = field(default_factory=dict)
    """An errno for each of these steps."""
    cancel_after: float | None = None
    connections: int | None = None
    quiet: float | None = None
    """Shortens the ten seconds after which a quiet owner is taken over, and all waits with it."""
    before: object = None
    """A function to call first."""
    options: dict = field(default_factory=dict)


@dataclass
class Report:
    error: BaseException | None = None
    cancelled: bool = False
    steps: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    progress: list = field(default_factory=list)


def start(target, **fate):
    return fork(_act, target.call, target.hub.url, str(target.base), Fate(**fate))


def run(target, **fate):
    with start(target, **fate) as child:
        return child.result()


@contextlib.contextmanager
def midway(target, after, *, when="", **fate):
    """A child that has journaled `after` bytes and is sent no more until `target.unbend()`."""
    target.hold_back(after, when=when)
    with start(target, **fate) as child:
        wait_until(lambda: target.journaled() >= after)
        yield child


def leave_partial(target, after, **fate):
    """Kill a call once it has journaled `after` bytes, and clear the servers' records."""
    with midway(target, after, **fate):
        pass
    target.unbend()
    target.hub.reset()


def age(target):
    """Make every journal look as if it had been quiet for a minute."""
    for journal in target.partials(".journal"):
        os.utime(journal, (time.time() - 60,) * 2)


def open_under(folder, pid="self"):
    """The files under `folder` that a process has open, where the system tells."""
    paths = []
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                paths.append(os.readlink(f"/proc/{pid}/fd/{name}"))
    return [path for path in paths if path.startswith(str(folder))]


def _act(call, endpoint, base, fate):
    report = Report()
    client = _make_client(fate, endpoint)
    if fate.before:
        fate.before()
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: report.warnings.append(f"{record.name}: {record.getMessage()}")
    logging.root.addHandler(handler)
    _bend_host(fate, report.steps)
    signals = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGCHLD)]
    gc.disable()  # So that a forgotten file is not closed behind our back.
    asyncio.run(_call(call, client, fate, report, base))
    assert signals == [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGCHLD)]
    assert not [line for line in report.warnings if line.startswith("asyncio")], report.warnings
    return report


async def _call(call, client, fate, report, base):
    try:
        async with asyncio.timeout(fate.cancel_after) as deadline:
            await call(client, progress=report.progress.append, **fate.options)
    except (TransferError, TimeoutError) as error:
        report.cancelled = deadline.expired()
        report.error = None if report.cancelled else error
    steps = len(report.steps)
    assert not (held := open_under(base)), f"{held} are still open"
    if report.cancelled or report.error:
        time.sleep(0.03)
    assert not report.steps[steps:], f"{report.steps[steps:]} came after the call had returned"


def _make_client(fate, endpoint):
    options = {"endpoint": endpoint, "token": False, "connections": fate.connections}
    if not (quiet := fate.quiet):
        return Client(**options)
    leftovers.QUIET_AFTER = quiet
    timeouts = Timeouts(
        read=0.4 * quiet,
        checkpoint=min(0.1, quiet / 20),
        heartbeat=quiet / 10,
        foreign_lock=3 * quiet,
    )
    policy = Retry(attempts=None, timeout=20, backoff=Backoff(initial=0.005, maximum=0.05))
    return with_timeouts(Client(retry=policy, **options), timeouts)


def _bend_host(fate, steps):
    counting = threading.Lock()

    def bend(name, real):
        def bent(*args, **kwargs):
            if name == "open" and not args[1] & os.O_CREAT:
                return real(*args, **kwargs)
            with counting:
                steps.append(name)
                step = len(steps)
                if step == fate.crash_at:
                    if name.endswith("write"):
                        real(args[0], args[1][: len(args[1]) // 2], *args[2:])
                    os.kill(os.getpid(), signal.SIGKILL)
            if number := fate.errors.get(step):
                raise OSError(number, os.strerror(number))
            return real(*args, **kwargs)

        return bent

    def refuse(descriptor, operation):
        number = errno.ENOSYS if os.getpid() % 2 else errno.ENOLCK
        raise OSError(number, os.strerror(number))

    flock = {"real": fcntl.flock, "none": refuse, "granted": lambda *_: None}[fate.locks]
    fcntl.flock = bend("flock", flock)
    for name in _STEPS.split():
        if hasattr(os, name):
            setattr(os, name, bend(name, getattr(os, name)))
