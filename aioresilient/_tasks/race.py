"""Several ways to one result."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from aioresilient._tasks.group import Group

T = TypeVar("T")


async def first_result(
    main: Callable[[], Awaitable[T]], *others: Callable[[], Awaitable[T | None]]
) -> T:
    """The first result that is not None, or the first error. The other calls are cancelled."""
    results: list[T] = []

    async def run(call: Callable[[], Awaitable[T | None]]) -> None:
        if (result := await call()) is not None:
            results.append(result)
            group.cancel()

    async with Group(limit=len(others)) as group:
        for call in others:
            await group.start(run, call)
        await run(main)
    return results[0]
