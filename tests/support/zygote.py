"""Real processes in a few milliseconds each, forked from one that has imported the package.

    with fork(function, *args) as child:    # in this environment; killed when the block ends
        child.signal(signal.SIGSTOP)
        child.ended                         # never blocks
        child.result()                      # what it returned, or None if it was killed

The function must be importable. A test cannot fork itself, since its servers are threads.
"""

import atexit
import functools
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from tests.support.waiting import wait_until

_asking = threading.Lock()


class Forked:
    def __init__(self, function, args):
        descriptor, self._report = tempfile.mkstemp()
        os.close(descriptor)
        self.status = None
        self.pid = _ask(_start, pickle.dumps((function, args)), dict(os.environ), self._report)

    @property
    def ended(self):
        if self.status is None:
            self.status = _ask(_poll, self.pid)
        return self.status is not None

    def signal(self, number):
        if self.status is None:  # It has not been reaped, so the id is still its own.
            os.kill(self.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        wait_until(lambda: self.ended)

    def result(self, timeout=60):
        wait_until(lambda: self.ended, timeout)
        if self.status == -signal.SIGKILL:
            return None
        report = Path(self._report).read_bytes()
        assert self.status == 0, report.decode(errors="replace")
        return pickle.loads(report)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()
        os.unlink(self._report)


def fork(function, *args):
    return Forked(function, args)


def _ask(function, *args):
    with _asking:
        _line().send((function, args))
        return _line().recv()


@functools.cache
def _line():
    ours, theirs = socket.socketpair()
    with theirs:
        code = f"from {__name__} import serve; serve({theirs.fileno()})"
        root = Path(__file__).parents[2]
        zygote = subprocess.Popen(
            [sys.executable, "-c", code], pass_fds=[theirs.fileno()], cwd=root
        )
    line = Connection(ours.detach())
    atexit.register(zygote.wait)
    atexit.register(zygote.kill)
    return line


def serve(descriptor):
    import gc

    import tests.support.actor  # noqa: F401

    gc.freeze()
    with Connection(descriptor) as line:
        while True:
            try:
                function, args = line.recv()
            except EOFError:
                return
            line.send(function(*args))


def _start(call, environment, report):
    if pid := os.fork():
        return pid
    status = 1
    try:
        with open(report, "wb") as file:
            try:
                os.environ.clear()
                os.environ.update(environment)
                function, args = pickle.loads(call)
                pickle.dump(function(*args), file)
                status = 0
            except BaseException:
                file.write(traceback.format_exc().encode())
    finally:
        os._exit(status)


def _poll(pid):
    reaped, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if reaped else None
