"""No rule retries a cancellation. Events order these tests, which run on both real loops."""

import asyncio
import concurrent.futures

import anyio
import pytest

from aioresilient import Backoff, retry
from tests.support.scripts import AT_ONCE, Script, in_every_form
from tests.support.virtual_time import on_virtual_time

OPTIONS = [{}, {"timeout": 600}, {"attempt_timeout": 600}, {"hedge_after": 600}]
with_any_options = pytest.mark.parametrize("options", OPTIONS, ids=str)


def retry_everything(**options):
    return retry(on=BaseException, attempts=20, backoff=AT_ONCE, **options)


class Stuck:
    """Waits for a cancel, and raises `disguise` in its place."""

    def __init__(self, disguise=None):
        self.calls, self.began, self._disguise = 0, asyncio.Event(), disguise

    async def __call__(self):
        self.calls += 1
        self.began.set()
        assert self.calls == 1
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            if self._disguise is None:
                raise
        raise self._disguise


@with_any_options
@pytest.mark.parametrize("disguise", [None, ConnectionError, TimeoutError])
async def test_a_cancel_ends_the_retries_in_any_disguise(options, disguise):
    stuck = Stuck(disguise)
    task = asyncio.create_task(retry_everything(**options).call(stuck))
    await stuck.began.wait()
    task.cancel()
    with pytest.raises((asyncio.CancelledError, OSError)):
        await task
    assert stuck.calls == 1


@with_any_options
@pytest.mark.parametrize("disguise", [None, ConnectionError])
async def test_a_cancelled_anyio_scope_ends_the_retries(options, disguise):
    stuck = Stuck(disguise)

    async def work():
        try:
            await retry_everything(**options).call(stuck)
        except ConnectionError:
            assert disguise

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        await stuck.began.wait()
        tasks.cancel_scope.cancel()
    assert stuck.calls == 1


@with_any_options
async def test_the_callers_own_timeout_is_not_retried(options):
    stuck = Stuck()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await retry_everything(**options).call(stuck)
    assert stuck.calls == 1
    assert asyncio.current_task().cancelling() == 0


async def test_a_timeout_inside_the_function_is_an_ordinary_failure():
    script = Script(0, 0, None)

    async def bounded():
        async with asyncio.timeout(script()):
            await asyncio.sleep(0.001 if script.calls == 3 else 600)

    await retry(backoff=AT_ONCE).call(bounded)
    assert script.calls == 3


async def test_a_swallowed_cancel_is_not_retried_for_its_value():
    began, script = asyncio.Event(), Script(None)

    async def swallow():
        began.set()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Future()
        return script()

    task = asyncio.create_task(retry(on_result=lambda value: value is None).call(swallow))
    await began.wait()
    task.cancel()
    assert await task is None
    assert script.calls == 1


@with_any_options
@pytest.mark.parametrize("fails", [False, True])
async def test_a_cancel_that_arrives_as_the_attempt_ends_is_not_lost(options, fails):
    began, reply = asyncio.Event(), asyncio.Future()

    async def attempt():
        began.set()
        return await reply

    task = asyncio.create_task(retry_everything(**options).call(attempt))
    await began.wait()
    if fails:
        reply.set_exception(ConnectionError())
    else:
        reply.set_result("done")
    task.cancel()
    await asyncio.wait([task])
    reply.exception()
    assert task.cancelled()


@pytest.mark.parametrize("cancel_first", [False, True])
@on_virtual_time
async def test_a_cancel_that_arrives_with_the_attempt_timeout_is_not_lost(cancel_first):
    stuck = Stuck()
    task = asyncio.create_task(retry_everything(attempt_timeout=5).call(stuck))
    if not cancel_first:
        await stuck.began.wait()
    asyncio.get_running_loop().call_at(5, task.cancel)
    await asyncio.wait([task])
    assert task.cancelled()
    assert stuck.calls == 1


async def test_a_cancel_ends_a_wait():
    waiting, script = asyncio.Event(), Script(ConnectionError)
    policy = retry(backoff=Backoff(initial=600, maximum=600), on_retry=lambda _: waiting.set())
    task = asyncio.create_task(policy.call(script.asynchronously))
    await waiting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), script.calls) == (True, 1)


async def test_a_cancel_that_is_pending_at_the_start_is_obeyed():
    stuck = Stuck(ConnectionError)

    async def work():
        asyncio.current_task().cancel()
        await retry_everything().call(stuck)

    task = asyncio.create_task(work())
    await asyncio.wait([task])
    assert (task.cancelled(), stuck.calls) == (True, 0)


async def test_clean_up_after_a_cancel_may_still_retry():
    stuck, script = Stuck(), Script(ConnectionError, "released")

    async def work():
        try:
            await stuck()
        finally:
            await retry(backoff=AT_ONCE, timeout=600).call(script.asynchronously)

    task = asyncio.create_task(work())
    await stuck.began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), script.calls) == (True, 2)


async def test_a_failed_task_group_is_never_taken_for_a_cancel():
    """Before Python 3.13 it leaves the task's count of cancels raised."""

    async def work():
        with pytest.raises(ExceptionGroup):
            await retry(attempts=2, backoff=AT_ONCE).call(failing_group)
        return await retry(backoff=AT_ONCE).call(Script(ConnectionError, "done").asynchronously)

    async def failing_group():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Script(ConnectionError).asynchronously())

    assert await asyncio.create_task(work()) == "done"


@in_every_form
@pytest.mark.parametrize(
    "kind",
    [KeyboardInterrupt, SystemExit, asyncio.CancelledError, concurrent.futures.CancelledError],
)
@on_virtual_time
async def test_an_exit_is_not_retried(form, kind):
    script = Script(kind)
    with pytest.raises(kind):
        await form(retry_everything(), script)
    assert script.calls == 1


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_an_exit_that_became_another_error_is_not_retried(kind):
    script = Script(kind)

    def careless():
        try:
            script()
        except BaseException:
            raise ConnectionError from None

    with pytest.raises(ConnectionError):
        retry_everything().call_sync(careless)
    assert script.calls == 1


def test_clean_up_after_ctrl_c_may_still_retry():
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert retry_everything().call_sync(Script(ConnectionError, "saved")) == "saved"


@pytest.mark.parametrize("blocking_loop", [False, True])
@pytest.mark.filterwarnings("ignore:A plain `for")
async def test_a_cancel_in_disguise_ends_a_block(blocking_loop):
    stuck = Stuck(ConnectionError)

    async def work():
        if blocking_loop:  # `for` where `async for` was meant.
            for attempt in retry_everything():
                with attempt:
                    await stuck()
        else:
            async for attempt in retry_everything():
                with attempt:
                    await stuck()

    task = asyncio.create_task(work())
    await stuck.began.wait()
    task.cancel()
    with pytest.raises(ConnectionError):
        await task
    assert stuck.calls == 1
