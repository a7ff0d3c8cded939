"""A plain `def` whose work is not done when it returns is retried as async, or refused."""

import asyncio
import concurrent.futures
import functools
import xmlrpc.client

import pytest

from aioresilient import CircuitBreaker, RateLimit, retry
from tests.support.scripts import AT_ONCE, Script
from tests.support.virtual_time import on_virtual_time


def passing_on(function):
    return functools.wraps(function)(lambda *args: function(*args))


def as_a_task(function):
    return functools.wraps(function)(lambda *args: asyncio.ensure_future(function(*args)))


class Traced:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args):
        return self.__wrapped__(*args)


def in_a_method(function):
    class Service:
        @passing_on
        async def __call__(self):
            return await function()

    return Service()


@pytest.mark.parametrize(
    "wrap",
    [
        passing_on,
        as_a_task,
        Traced,
        in_a_method,
        lambda function: functools.partial(passing_on(function)),
        lambda function: passing_on(passing_on(functools.partial(function))),
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"breaker": CircuitBreaker(), "timeout": 9},
        lambda: {"limit": RateLimit(concurrency=1)},
        lambda: {"hedge_after": 9},
    ],
)
@on_virtual_time
async def test_a_wrapper_of_an_async_def_is_retried_as_async(wrap, options):
    script = Script(ConnectionError, ConnectionError, 1)
    retrying = retry(**options())(wrap(script.taking(1)))
    assert await asyncio.gather(retrying(), retrying()) == [1, 1]
    assert script.calls == 4


def test_such_a_wrapper_can_be_called_before_the_loop_runs():
    script = Script(ConnectionError, "done")
    assert asyncio.run(retry(backoff=AT_ONCE)(passing_on(script.asynchronously))()) == "done"


def test_a_wrapper_that_runs_the_coroutine_itself_is_retried_as_blocking():
    script = Script(ConnectionError, "done")
    runner = functools.wraps(script.asynchronously)(lambda: asyncio.run(script.asynchronously()))
    assert retry(backoff=AT_ONCE, limit=RateLimit(concurrency=1))(runner)() == "done"


def test_a_wrapper_that_blocks_only_outside_a_loop_still_does_after_an_async_call():
    script = Script(*[ConnectionError, "done"] * 3)

    @retry(backoff=AT_ONCE)
    @functools.wraps(script.asynchronously)
    def either():
        pending = script.asynchronously()
        return pending if asyncio._get_running_loop() else asyncio.run(pending)

    async def in_a_loop():
        return await either()

    assert [either(), asyncio.run(in_a_loop()), either()] == ["done"] * 3


def test_a_proxy_that_has_every_attribute_is_named_by_its_class():
    method = xmlrpc.client._Method(lambda *request: Script(ConnectionError)(), "add")
    with pytest.raises(ConnectionError, match="gave up on _Method after"):
        retry(attempts=1).call_sync(method)


def test_a_wrapper_that_consumes_a_generator_is_retried_as_blocking():
    script = Script(1, ConnectionError, 2, 3)

    def rows():
        yield script()
        yield script()

    assert retry(backoff=AT_ONCE)(functools.wraps(rows)(lambda: list(rows())))() == [2, 3]


async def test_an_async_wrapper_of_a_plain_def_is_retried_as_async():
    script = Script(ConnectionError, "done")

    @functools.wraps(script.__call__)
    async def in_a_thread():
        return await asyncio.to_thread(script)

    assert await retry(backoff=AT_ONCE)(in_a_thread)() == "done"


@pytest.mark.parametrize("make", [asyncio.Future, concurrent.futures.Future])
async def test_a_future_from_a_plain_def_is_refused_and_cancelled(make):
    future = make()
    with pytest.raises(TypeError, match="returned a future"):
        retry(on=Exception)(lambda: future)()
    assert future.cancelled()


def test_any_other_awaitable_from_a_plain_def_is_refused():
    class Request:
        def __await__(self):
            yield

    with pytest.raises(TypeError, match=r"returned an awaitable.*await policy\.call"):
        retry(lambda: Request())()


async def test_call_retries_the_future_of_an_executor():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert await retry(backoff=AT_ONCE).call(pool.submit, Script(ConnectionError, 1)) == 1
