"""A function that fails to order, and one way to call it through every form of a policy.

script = Script(OSError(), "done")      # raises, then returns; the last outcome repeats
await form(policy, script)              # `form` is one of FORMS
script.times                            # the virtual times of its calls
"""

import asyncio

import pytest

from aioresilient import Backoff
from tests.support.virtual_time import elapsed

EXACT = Backoff(initial=1, maximum=8, jitter=0)
AT_ONCE = Backoff(initial=0)


class Script:
    def __init__(self, *outcomes):
        self._outcomes = outcomes
        self.times = []

    @property
    def calls(self):
        return len(self.times)

    def __call__(self):
        outcome = self._outcomes[min(self.calls, len(self._outcomes) - 1)]
        self.times.append(elapsed())
        if isinstance(outcome, BaseException | type):
            raise outcome
        return outcome

    async def asynchronously(self):
        return self()

    def taking(self, *seconds):
        """As an async function whose calls take these times. The last repeats."""

        async def slow():
            await asyncio.sleep(seconds[min(self.calls, len(seconds) - 1)])
            return self()

        return slow


async def decorated_def(policy, script):
    return policy(script)()


async def decorated_async_def(policy, script):
    return await policy(script.asynchronously)()


async def call_sync(policy, script):
    return policy.call_sync(script)


async def call(policy, script):
    return await policy.call(script.asynchronously)


async def for_block(policy, script):
    return _blocking_block(policy, script)


def _blocking_block(policy, script):
    for attempt in policy:
        with attempt:
            result = script()
    return result


async def async_for_block(policy, script):
    async for attempt in policy:
        with attempt:
            result = await script.asynchronously()
    return result


CALLS = [decorated_def, decorated_async_def, call_sync, call]
FORMS = [*CALLS, for_block, async_for_block]
in_every_call = pytest.mark.parametrize("form", CALLS)
in_every_form = pytest.mark.parametrize("form", FORMS)
