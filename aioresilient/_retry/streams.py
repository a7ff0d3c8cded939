"""Generators, retried until their first item.

An attempt ends with that item, before it is yielded. So no item comes twice, and no timer is set
while the consumer runs. Only the slot of a `RateLimit` is held until the stream ends.
"""

import asyncio
import contextlib
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

from aioresilient._retry import between
from aioresilient._retry.options import PolicyFields
from aioresilient._retry.run import Run


def retry_generator(
    policy: PolicyFields, function: Callable[..., Any]
) -> Callable[..., Generator[Any, Any, Any]]:
    def retrying(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        run = Run(policy, function, None)
        with contextlib.ExitStack() as stack:
            while True:
                if policy.limit is not None:
                    between.queue_blocking(run, policy.limit)
                with run:
                    stream = function(*args, **kwargs)
                    try:
                        item = next(stream)
                    except StopIteration as end:
                        return end.value
                    _keep_slot(run, stack)
                    stack.callback(stream.close)
                if run.delay is None:
                    break
                between.wait_to_retry_blocking(run, run.delay)
            while True:  # `yield from`, for a generator that has started.
                try:
                    resume, argument = stream.send, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    resume, argument = stream.throw, error
                try:
                    item = resume(argument)
                except StopIteration as end:
                    return end.value

    return retrying


def retry_async_generator(
    policy: PolicyFields, function: Callable[..., Any]
) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def retrying(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        run = Run(policy, function, asyncio.current_task())
        if run.cancels:
            await asyncio.sleep(0)  # One of them may be still undelivered, and so ours to obey.
        async with contextlib.AsyncExitStack() as stack:
            while True:
                if policy.limit is not None:
                    await between.queue(run, policy.limit)
                with run:
                    stream = function(*args, **kwargs)
                    try:
                        item = await _first_item(stream)
                    except StopAsyncIteration:
                        return
                    _keep_slot(run, stack)
                    stack.push_async_callback(stream.aclose)
                if run.delay is None:
                    break
                await between.wait_to_retry(run, run.delay)
            while True:
                try:
                    resume, argument = stream.asend, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    resume, argument = stream.athrow, error
                try:
                    item = await resume(argument)
                except StopAsyncIteration:
                    return

    return retrying


def _keep_slot(run: Run, stack: contextlib.ExitStack | contextlib.AsyncExitStack) -> None:
    if run.policy.limit is not None:
        run.slots -= 1
        stack.push(run.policy.limit.__exit__)


def _first_item(stream: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start `stream` unknown to the loop, whose shutdown would close it while its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return anext(stream)
    finally:
        sys.set_asyncgen_hooks(*hooks)
