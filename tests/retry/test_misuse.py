"""Calls that could never be retried say what to write instead."""

import asyncio
import contextlib

import pytest

from aioresilient import retry
from tests.support.scripts import Script

pytestmark = pytest.mark.one_loop
EVERYTHING = retry(on=BaseException, attempts=None)


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("function", [generator, async_generator])
async def test_a_generator_is_refused_by_a_call(function):
    with pytest.raises(TypeError, match="is a generator"):
        EVERYTHING.call_sync(function)
    with pytest.raises(TypeError, match="is a generator"):
        await EVERYTHING.call(function)


@pytest.mark.parametrize(
    "manager",
    [contextlib.contextmanager(generator), contextlib.asynccontextmanager(async_generator)],
)
def test_a_context_manager_made_of_a_generator_is_refused(manager):
    with pytest.raises(TypeError, match="is a generator"):
        retry(manager)


def test_a_function_may_return_a_generator_over_its_outcome():
    assert list(EVERYTHING.call_sync(lambda: (number for number in [1, 2]))) == [1, 2]


@pytest.mark.filterwarnings("error")
def test_a_coroutine_is_refused_by_the_blocking_driver_and_closed():
    with pytest.raises(TypeError, match=r"await policy\.call\(function\)"):
        EVERYTHING.call_sync(lambda: asyncio.sleep(0))
    with pytest.raises(TypeError, match="returned a coroutine"):
        EVERYTHING(lambda: asyncio.sleep(0))()


@pytest.mark.parametrize("hedge_after", [None, 1])
async def test_a_blocking_function_is_refused_by_the_async_driver(hedge_after):
    script = Script("done")
    with pytest.raises(TypeError, match="call_sync"):
        await retry(on=Exception, hedge_after=hedge_after).call(script)
    assert script.calls == 1


async def test_a_call_that_was_made_already_is_refused():
    coroutine = asyncio.sleep(0)
    with pytest.raises(TypeError, match="pass the function and its arguments"):
        await EVERYTHING.call(coroutine)
    coroutine.close()


@pytest.mark.parametrize("argument", [3, OSError, (OSError, KeyError)])
def test_a_positional_option_is_refused(argument):
    with pytest.raises(TypeError, match="give options by name"):
        retry(argument)


def test_the_wrong_order_of_decorators_is_refused():
    with pytest.raises(TypeError, match="below @staticmethod"):
        retry(staticmethod(print))


def test_hedging_needs_an_async_function():
    policy = retry(hedge_after=1)
    for misuse in (lambda: policy(print), lambda: policy.call_sync(print), lambda: iter(policy)):
        with pytest.raises(TypeError, match="hedge_after on an async def"):
            misuse()


def test_a_block_that_forgets_with_is_refused():
    with pytest.raises(RuntimeError, match="under `with attempt:`"):
        list(retry())


def test_a_block_that_enters_twice_is_refused():
    attempt = next(iter(retry()))
    with pytest.raises(RuntimeError, match="only once"), attempt, attempt:
        pass
