"""Generators are retried until their first item."""

import asyncio
import contextlib
import functools
import inspect

import pytest

from aioresilient import CircuitBreaker, RateLimit, retry
from tests.support.processes import run_python
from tests.support.scripts import EXACT, Script
from tests.support.virtual_time import elapsed, on_virtual_time


def blocking(script, count):
    for _ in range(count):
        yield script()


async def asynchronous(script, count):
    for _ in range(count):
        yield script()


async def read(stream, items):
    if inspect.isasyncgen(stream):
        async for item in stream:
            items.append(item)
    else:
        items.extend(stream)
    return items


both_kinds = pytest.mark.parametrize("function", [blocking, asynchronous])


@both_kinds
@on_virtual_time
async def test_a_stream_is_retried_until_its_first_item_and_never_after(function):
    script, items = Script(ConnectionError, ConnectionError, 1, 2, ConnectionError, 3), []
    with pytest.raises(ConnectionError):
        await read(retry(backoff=EXACT)(function)(script, 9), items)
    assert (items, script.times) == ([1, 2], [0, 1, 3, 3, 3])


@both_kinds
@on_virtual_time
async def test_an_empty_stream_is_a_success_and_a_failing_one_gives_up(function):
    policy = retry(attempts=2, breaker=CircuitBreaker(failures=2))
    assert await read(policy(function)(None, 0), []) == []
    with pytest.raises(ConnectionError, match="after 2 attempts"):
        await read(policy(function)(Script(ConnectionError), 1), [])
    assert policy.breaker.state == "open"


@both_kinds
@on_virtual_time
async def test_a_stream_behind_a_partial_or_a_wrapper_is_retried(function):
    wrapper = functools.wraps(function)(lambda *args: function(*args))
    for retrying in map(retry, [functools.partial(function), wrapper]):
        for _ in range(2):
            assert await read(retrying(Script(ConnectionError, 1, 2), 2), []) == [1, 2]


def test_the_decorator_keeps_the_kind_of_function():
    assert inspect.isgeneratorfunction(retry(blocking))
    assert inspect.isasyncgenfunction(retry(asynchronous))


@on_virtual_time
async def test_the_timeouts_bound_the_first_item_and_never_the_consumer():
    stalls = [100, 1]

    @retry(timeout=10, attempt_timeout=2, backoff=EXACT)
    async def stream():
        await asyncio.sleep(stalls.pop(0))
        for number in range(3):
            yield number
            await asyncio.sleep(20)

    assert [await asyncio.sleep(30, item) async for item in stream()] == [0, 1, 2]
    assert elapsed() == 2 + 1 + 1 + 3 * 50


@on_virtual_time
async def test_a_block_around_a_yield_is_interrupted_but_its_consumer_is_not():
    async def stream():
        async for attempt in retry(attempt_timeout=2, backoff=EXACT):
            with attempt:
                await asyncio.sleep(100 if attempt.number == 1 else 1)
                for number in range(3):
                    yield number

    assert [await asyncio.sleep(30, item) async for item in stream()] == [0, 1, 2]
    assert elapsed() == 2 + 1 + 1 + 3 * 30


def test_send_throw_and_the_returned_value_pass_through():
    @retry
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "end"

    stream = echo()
    assert [next(stream), stream.send(7), stream.throw(KeyError())] == ["ready", 7, "caught"]
    with pytest.raises(StopIteration, match="end"):
        next(stream)


@on_virtual_time
async def test_a_context_manager_retries_its_set_up_and_not_its_body():
    script, seen = Script(ConnectionError, "connection"), []

    @contextlib.asynccontextmanager
    @retry
    async def connect():
        try:
            yield script()
        except TimeoutError as error:
            seen.append(error)
            raise

    with pytest.raises(TimeoutError):
        async with connect():
            raise TimeoutError
    assert (script.calls, len(seen)) == (2, 1)


@both_kinds
@on_virtual_time
async def test_a_stream_holds_its_slot_until_it_is_closed(function):
    policy = retry(limit=RateLimit(concurrency=1), timeout=5)
    stream = policy(function)(Script(ConnectionError, 1), 9)
    await anext(stream) if function is asynchronous else next(stream)
    with pytest.raises(TimeoutError):
        await policy.call(asyncio.sleep, 0)
    await stream.aclose() if function is asynchronous else stream.close()
    assert await read(policy(function)(Script(1), 2), []) == [1, 1]
    await policy.call(asyncio.sleep, 0)


def test_an_abandoned_stream_is_closed_once_when_the_loop_ends():
    done = run_python("""
        import asyncio
        from aioresilient import retry
        @retry
        async def stream():
            try:
                yield
            finally:
                await asyncio.sleep(0)
                print("closed")
        kept = stream()
        async def main():
            await anext(kept)
        asyncio.run(main())
    """)
    assert (done.stdout, done.stderr) == ("closed\n", "")


@both_kinds
def test_a_stream_cannot_be_hedged(function):
    with pytest.raises(TypeError, match="hedge_after on an async def"):
        retry(hedge_after=1)(function)


@pytest.mark.filterwarnings("error")
async def test_a_plain_for_is_warned_of_in_a_coroutine_only():
    def in_a_plain_function():
        return iter(retry())

    in_a_plain_function()
    with pytest.warns(RuntimeWarning, match="write `async for`") as caught:
        iter(retry())
    assert caught[0].filename == __file__


def block_around_yield():
    for attempt in retry(timeout=0.5):
        with attempt:
            yield from range(2)


async def async_block_around_yield():
    async for attempt in retry(timeout=0.5):
        with attempt:
            yield 0


@on_virtual_time
async def test_the_timeout_of_a_block_that_has_yielded_does_not_bind_its_consumer():
    save = retry(backoff=EXACT).call
    for _ in block_around_yield():
        assert await save(Script(ConnectionError, "saved").taking(1)) == "saved"
    async for _ in async_block_around_yield():
        assert await save(Script(ConnectionError, "saved").taking(1)) == "saved"


@on_virtual_time
def test_the_timeout_of_a_block_in_a_generator_binds_the_policies_inside():
    def stream():
        for attempt in retry(timeout=0.5, attempts=1):
            with attempt:
                yield retry(backoff=EXACT).call_sync(Script(ConnectionError, "saved"))

    with pytest.raises(ConnectionError):
        next(stream())
    assert elapsed() == 0
