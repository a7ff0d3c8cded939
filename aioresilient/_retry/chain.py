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
    """`error` and those that it wraps, outermost first, each once.

    An error wraps what it was raised `from`, or else its first argument, as urllib's, requests' and
    httpcore's do. A context is left out: it may be just what a caller was handling at the time.
    """
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        argument = link.args[0] if link.args else None
        if link.__cause__ is None and isinstance(argument, BaseException):
            link = argument
        else:
            link = link.__cause__
