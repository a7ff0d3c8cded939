"""A clock that jumps instead of waiting, for the event loop and the combinator alike.

    @on_virtual_time
    async def test_something():
        await asyncio.sleep(3600)   # Returns at once.
        assert elapsed() == 3600

It also takes a plain `def`, where `pass_time` stands for a blocking call. Time jumps whenever the
loop has nothing to run, so do not mix it with threads or sockets.
"""

import asyncio
import contextvars
import functools
import inspect
import selectors
from types import SimpleNamespace
from unittest import mock

from aioresilient._retry import clock

_time = SimpleNamespace(now=0.0)


def elapsed():
    """Virtual seconds since the test began."""
    return _time.now


def pass_time(seconds):
    _time.now += seconds


class _JumpingSelector(selectors.DefaultSelector):
    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        pass_time(timeout)
        return super().select(0)


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_JumpingSelector())

    def time(self):
        return elapsed()


def on_virtual_time(test):
    def run(args, kwargs):
        if not inspect.iscoroutinefunction(test):
            return test(*args, **kwargs)
        with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
            return runner.run(test(*args, **kwargs))

    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        _time.now = 0.0
        with mock.patch.multiple(clock, monotonic=elapsed, time=SimpleNamespace(sleep=pass_time)):
            contextvars.Context().run(run, args, kwargs)

    return wrapper
