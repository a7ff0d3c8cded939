"""Provoking a client's real error, and asking what a bare `@retry` makes of it."""

import asyncio
import contextlib
import inspect
from urllib.parse import urlsplit

import pytest

from aioresilient import is_transient, retry
from aioresilient.testing import no_waits
from tests.support.environment import dead_url
from tests.support.listener import Listener


def dead_port():
    return urlsplit(dead_url()).port


def error_of(function, *args, **kwargs):
    """What the call raises. An `async def` gets a loop of its own."""
    try:
        if inspect.iscoroutine(outcome := function(*args, **kwargs)):
            asyncio.run(outcome)
    except (AttributeError, ImportError, NameError, TypeError):
        raise  # A mistake in the test would pass for a permanent error.
    except Exception as error:
        return error
    pytest.fail("The call succeeded.")


def transient(function, *args, **kwargs):
    return is_transient(error_of(function, *args, **kwargs))


def wait_after(error):
    """The seconds that a policy waits after `error`, rounded down, or None if it gives up."""
    events = []

    def fail():
        raise error

    with no_waits(), contextlib.suppress(type(error)):
        retry(attempts=2, on_retry=events.append).call_sync(fail)
    return int(events[0].delay) if events else None


class LineServer(Listener):
    """Sends `greeting`, answers each line with the next of `replies`, and then hangs up.

    `{tag}` in a reply stands for the first word of the line that it answers.
    """

    def __init__(self, greeting, *replies):
        self._greeting, self._replies = greeting, replies
        super().__init__()

    def converse(self, sock, number):
        with sock.makefile("rb") as reader:
            sock.sendall(self._greeting)
            for reply in self._replies:
                tag = reader.readline().partition(b" ")[0]
                sock.sendall(reply.replace(b"{tag}", tag))
            if self._greeting:
                reader.readline()
