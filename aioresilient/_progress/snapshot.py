"""What callers see of a running transfer."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class FileProgress:
    """One file that is on its way."""

    path: str
    bytes_done: int
    bytes_total: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    """An immutable snapshot of a transfer."""

    bytes_done: int = 0
    """Counts files that were there already. It never falls, and ends at `bytes_total`."""
    bytes_total: int | None = None
    """None until every file's size is known."""
    files_done: int = 0
    files_total: int | None = None
    """None until the sources have been listed."""
    rate: float = 0.0
    """Bytes a second, over the last few seconds."""
    time_left: float | None = None
    """Seconds, at that rate."""
    retries: int = 0
    waiting: str | None = None
    """Why it waits, if it does: a rate limit, a backoff, another process's lock."""
    active: tuple[FileProgress, ...] = ()
    """The largest of the files that are on their way."""
