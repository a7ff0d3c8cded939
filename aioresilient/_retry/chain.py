"""Walking from an error to those behind it."""

from collections.abc import Iterator


def chain(error: BaseException, stop: BaseException | None = None) -> Iterator[BaseException]:
    """`error` and all its causes and contexts, each once, without going into `stop`."""
    seen = {id(stop)}
    pending: list[BaseException | None] = [error]
    while pending:
        link = pending.pop()
        if link is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += (link.__context__, link.__cause__)


def causes(error: BaseException) -> Iterator[BaseException]:
    """`error` and what it was raised `from`, outermost first, each once."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__
