"""What happens between attempts: discarding a value, the wait, `before_retry`, and the queue."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Coroutine
from typing import Any

from aioresilient._retry import clock
from aioresilient._retry.events import logger
from aioresilient._retry.limit import RateLimit
from aioresilient._retry.run import NOTHING, Run
from aioresilient.errors import CircuitOpenError

_IN_THE_QUEUE = "in the queue of its rate limit"


async def queue(run: Run, limit: RateLimit) -> None:
    """Take a slot of the limit for the next attempt."""
    if not _take_free_slot(run, limit):
        since = clock.now()
        if not _end_wait(run, since, await limit._acquire(run.time_left)):
            raise run.out_of_time(_IN_THE_QUEUE)


def queue_blocking(run: Run, limit: RateLimit) -> None:
    if not _take_free_slot(run, limit):
        since = clock.now()
        if not _end_wait(run, since, limit._acquire_blocking(run.time_left)):
            raise run.out_of_time(_IN_THE_QUEUE)


def _take_free_slot(run: Run, limit: RateLimit) -> bool:
    if run.policy.breaker is not None:  # An open circuit fails at once, and uses up no rate.
        try:
            run.policy.breaker._refuse_if_open()
        except CircuitOpenError as refusal:
            raise run.refused(refusal)  # noqa: B904 (it has a cause of its own)
    taken = limit._try_acquire()
    run.slots += taken
    return taken


def _end_wait(run: Run, since: float, admitted: bool) -> bool:
    waited = clock.now() - since
    run.slots += admitted
    run.queued += waited
    run.emit("wait", delay=waited)
    return admitted


async def wait_to_retry(run: Run, delay: float) -> None:
    if run.result is not NOTHING:
        await _within_timeout(run, discard(run, _take_result(run)), "in discard")
        _check_time_to_wait(run, delay)
    await clock.sleep(delay)
    if inspect.isawaitable(pending := _call_before_retry(run)):
        await _within_timeout(run, pending, "in before_retry")


def wait_to_retry_blocking(run: Run, delay: float) -> None:
    if run.result is not NOTHING:
        discard_result_blocking(run)
        _check_time_to_wait(run, delay)
    clock.sleep_blocking(delay)
    _refuse_awaitable("before_retry", _call_before_retry(run))


def _check_time_to_wait(run: Run, delay: float) -> None:
    """The wait was planned before `discard` took its time."""
    if run.policy.discard is not None and run.time_left <= delay:
        raise run.out_of_time("in discard")


def _call_before_retry(run: Run) -> object:
    hook, event, run.retry_event = run.policy.before_retry, run.retry_event, None
    if hook is None or event is None:
        return None
    outcome = hook(event)
    if run.time_left <= 0 and not inspect.isawaitable(outcome):
        raise run.out_of_time("in before_retry")
    return outcome


async def _within_timeout(run: Run, pending: Awaitable[object], where: str) -> None:
    left = run.time_left
    timeout = asyncio.timeout(None if left == math.inf else left)
    try:
        async with timeout:
            await pending
    except TimeoutError:
        if timeout.expired():
            raise run.out_of_time(where)  # noqa: B904 (it has a cause of its own)
        raise


async def discard(run: Run, value: object) -> None:
    """Hand over a value that the caller will never see."""
    if run.policy.discard is not None and value is not NOTHING:
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        try:
            if inspect.isawaitable(pending := run.policy.discard(value)):
                await pending
        except Exception as error:
            _log_discard(run)
            if task and task.cancelling() > cancels:  # Its error has taken the place of a cancel.
                raise asyncio.CancelledError from error


async def discard_result(run: Run) -> None:
    await discard(run, _take_result(run))


def discard_result_blocking(run: Run) -> None:
    if (value := _take_result(run)) is NOTHING or run.policy.discard is None:
        return
    try:
        outcome = run.policy.discard(value)
    except Exception:
        _log_discard(run)
    else:
        _refuse_awaitable("discard", outcome)


def _take_result(run: Run) -> Any:
    value, run.result = run.result, NOTHING
    return value


def _log_discard(run: Run) -> None:
    logger.exception("The discard callback of %s failed; the call goes on", run.name)


def _refuse_awaitable(hook: str, outcome: object) -> None:
    if isinstance(outcome, Coroutine):
        outcome.close()
        raise async_hook_error(hook)


def async_hook_error(hook: str) -> TypeError:
    return TypeError(
        f"Blocking code cannot await {hook}; give it a plain def, or retry an async def."
    )
