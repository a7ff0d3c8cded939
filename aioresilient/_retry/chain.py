"""Walking from an error to those behind it."""

from collections.abc import Iterator

_HOLDERS = ("inner_exception", "last_exception", "orig", "reason")
"""Where Azure, boto3, SQLAlchemy and urllib3 keep the error that they wrap."""
_RAISED_WITHOUT_FROM = frozenset({"boto3.S3UploadFailedError"})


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
    """`error` and those that it wraps, outermost first, each once."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = wrapped(link)


def wrapped(error: BaseException) -> BaseException | None:
    """What `error` was raised `from`, or else an error that it holds, as many clients' do.

    A context is left out as a rule: it may be just what a caller was handling at the time.
    """
    held = (error.__cause__, *error.args[:1], *map(vars(error).get, _HOLDERS))
    if not _RAISED_WITHOUT_FROM.isdisjoint(class_names(error)):
        held += (error.__context__,)
    return next((each for each in held if isinstance(each, BaseException)), None)


def class_names(error: BaseException) -> list[str]:
    """The MRO of `error`, each class as its top-level package and its name."""
    return [f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__]
