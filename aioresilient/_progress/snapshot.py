"""What callers see of a running transfer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class FileProgress:
    """One file that is on its way."""

    path: str
    bytes_done: int
    bytes_total: int | None


@dataclass(frozen=True, kw_only=True)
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
    bytes_fetched: int = 0
    """From sources and mirrors, in this call. Bytes that came twice count twice."""
    bytes_reused: int = 0
    """The part of `bytes_done` that was here already: in place, in a partial file or in a copy."""
    bytes_by_source: Mapping[str, int] = field(default_factory=dict, hash=False)
    """`bytes_fetched` by mirror, and by the host, bucket or folder of each source."""
    commit: str | None = None
    """If the call has one source, and that is a repository on the Hub or a lock file of one."""

    def __setstate__(self, state: list[Any] | dict[str, Any]) -> None:
        """An earlier release pickled a list, of the fields that it had."""
        if isinstance(state, list):
            state = dict(zip((each.name for each in fields(self)), state, strict=False))
        vars(self).update(vars(Progress(**state)))
