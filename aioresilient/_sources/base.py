"""The one protocol of all sources: list files, and read a range.

A source makes one try and never sleeps: the engine owns retries, time limits and concurrency. It
reports what went wrong by the class of its error:

- `TransientError`, or an error that `is_transient` knows: another try may work.
- `SourceChangedError`: the file is no longer the version that was listed.
- a `TransferError`: trying again is useless.

No message holds a token, a password or the query of a URL.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from aioresilient._model.entry import Entry
from aioresilient._model.ranges import ByteRange


@dataclass(frozen=True, slots=True)
class Listing:
    """What a source holds."""

    name: str
    """The last part of the source's path: its folder's name beside other sources."""
    entries: tuple[Entry, ...]
    single: bool
    """The source names one file, not a folder or prefix."""


class Reply(Protocol):
    """An open stream of bytes. Its fields say what it is, which may not be what was asked for."""

    offset: int
    """Where in the file its first byte belongs."""
    size: int | None
    """The size of the whole file, if the source tells."""
    version: str | None
    """A validator that differs whenever the content does, if the source has one."""
    ranged: bool
    """Whether the source honoured the range, and so would honour others."""

    async def readinto(self, buffer: memoryview) -> int:
        """Wait for bytes, put them at the start of `buffer` and return their count; 0 at the end.

        A stream that ends before it should raises. After a cancel, nothing writes to `buffer`.
        """

    def close(self) -> None:
        """Let go of the stream, read to its end or not. Never blocks or raises."""


class Reader(Protocol):
    """One file at one place."""

    name: str
    """The place, fit for messages."""
    host: str
    """What shares a rate limit and a link with it: an origin, a bucket, or "local"."""

    async def open(self, span: ByteRange | None) -> Reply:
        """Start reading `span`, cut off at the end of the file, or else the whole file."""


@runtime_checkable
class Decoding(Protocol):
    """A reader that has to guess whether a compression was added on the way, or is the file's."""

    decodes: bool
    """False takes all bytes as they come."""
