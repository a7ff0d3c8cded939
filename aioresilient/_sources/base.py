"""The protocol of all sources: list files, and read a range of one.

A source makes one try and never sleeps. Retries, time limits and concurrency are the engine's. A
source says what went wrong by the class of its error:

- `TransientError`, or an error that `is_transient` knows: another try may work.
- `SourceChangedError`: the file is no longer the version that was listed.
- a `TransferError`: trying again is useless.

No message holds a token, a password or the query of a URL.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar, runtime_checkable

from aioresilient._model.entry import Entry
from aioresilient._model.failures import TransientError
from aioresilient._model.ranges import ByteRange
from aioresilient._model.record import record

T = TypeVar("T")


@record
class Listing:
    """What a source holds."""

    name: str
    """The last part of the source's path: its folder's name beside other sources."""
    entries: tuple[Entry, ...]
    single: bool
    """The source names one file, not a folder or prefix."""
    unfinished: frozenset[str] = frozenset()
    """The paths of files that an unfinished upload has written, or may yet write."""


class Reply(Protocol):
    """An open stream of bytes. Its fields say what it is, which may not be what was asked for."""

    offset: int
    """Where in the file its first byte belongs."""
    size: int | None
    """The size of the whole file, if the source tells."""
    version: str | None
    """A validator that differs whenever the content does, if the source has one."""
    weak: bool
    """Other bytes could come under that same validator."""
    ranged: bool
    """Whether the source honoured the range, and so would honour others."""

    async def readinto(self, buffer: memoryview) -> int:
        """Wait for bytes, put them at the start of `buffer` and return their count; 0 at the end.

        A stream that ends before it should raises. After a cancel, nothing writes to `buffer`.
        """

    def close(self) -> None:
        """Let go of the stream, read to its end or not. Never blocks or raises."""


class Reader(Protocol):
    """One file at one URL."""

    name: str
    """The URL, fit for messages."""
    host: str
    """What shares a rate limit and a link with it: an origin, a bucket, or "local"."""

    async def open(self, span: ByteRange | None) -> Reply:
        """Start reading `span`, cut off at the end of the file, or else the whole file."""


@runtime_checkable
class Decoding(Protocol):
    """A reader that has to guess whether a compression was added on the way, or is the file's."""

    decodes: bool
    """False takes all bytes as they come."""


class Retrier(Protocol):
    """Makes a request for a source, within the connection limits and under the retry policy."""

    async def __call__(self, request: Callable[[float], Awaitable[T]], host: str, name: str) -> T:
        """`request` makes one try. It is given its read timeout, in seconds."""


class Source(Protocol):
    """One kind of storage. `table` says which URLs it serves."""

    offline: bool = False
    """It must not be asked for anything."""
    reply_timeout: float = 0.0
    """The least time to allow it for the start of a reply."""
    random_access: bool = True
    """A range is known to cost it no more than its own bytes."""

    async def prepare(self, url: str) -> None:
        """Do any slow set-up that `url` needs, such as finding a token. No timeout runs yet."""
        return

    async def list(self, url: str, retrier: Retrier) -> Listing:
        """The file that `url` names, or else all files below it."""
        ...

    def reader(self, url: str, entry: Entry) -> Reader:
        """A reader of `entry` at `url`, which makes no request before it is opened."""
        ...


def listed_version(entry: Entry, url: str) -> str | None:
    """The version that `url` is held to: only the one that was listed is, if no digest decides."""
    return entry.version if entry.digest is None and url == entry.urls[0] else None


async def retried(
    retrier: Retrier,
    request: Callable[[Callable[[], None]], Awaitable[T]],
    host: str,
    name: str,
    *,
    least_timeout: float = 0.0,
) -> T:
    """Make `request` through `retrier`, each try as in `with_read_timeout`."""
    return await retrier(
        lambda timeout: with_read_timeout(request, max(timeout, least_timeout), name), host, name
    )


async def first_reply(source: Source, reader: Reader, retrier: Retrier) -> Reply:
    """To a request for the first byte, since a signed URL refuses a HEAD. It is closed."""

    async def request(_: object) -> Reply:
        (reply := await reader.open((0, 1))).close()
        return reply

    least = source.reply_timeout
    return await retried(retrier, request, reader.host, reader.name, least_timeout=least)


async def with_read_timeout(
    request: Callable[[Callable[[], None]], Awaitable[T]], seconds: float, name: str
) -> T:
    """Await `request`, which calls its argument whenever data arrives, to restart the timeout."""
    timer, loop = asyncio.timeout(seconds), asyncio.get_running_loop()

    def restart() -> None:
        if not timer.expired():
            timer.reschedule(loop.time() + seconds)

    try:
        async with timer:
            return await request(restart)
    except TimeoutError:
        if not timer.expired():
            raise
        raise TransientError(f"{name} was silent for {seconds:.0f} s") from None
