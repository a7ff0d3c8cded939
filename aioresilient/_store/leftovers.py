"""Partial files that others made: whose they are, and what in them can be used."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

from aioresilient._plan.paths import printable
from aioresilient._store.files import remove, status_of
from aioresilient._store.journal import MAX_BYTES, Checkpoint, Header, parse_journal
from aioresilient._store.lock import close_locked, try_flock
from aioresilient._store.volume import clock_of, is_on_this_machine, kernel_id

DATA = ".data"
JOURNAL = ".journal"
QUIET_AFTER = 10.0
"""Seconds without a touch, after which an owner is no longer waited for."""


class Owner(Enum):
    ALIVE = auto()
    FROZEN = auto()
    """It holds its lock, but has been quiet."""
    QUIET = auto()
    """Perhaps dead, perhaps frozen: its lock proves nothing."""
    GONE = auto()
    """It let go or is provably dead, and so can write no more."""


@dataclass(frozen=True, slots=True)
class Leftover:
    stem: str
    owner: Owner
    header: Header | None = None
    checkpoint: Checkpoint = Checkpoint()  # noqa: RUF009 - it is immutable

    @property
    def data_path(self) -> str:
        return self.stem + DATA

    @property
    def who(self) -> str:
        if self.header is None:
            return "another process"
        return f"process {self.header.pid} on {printable(self.header.host):.80}"

    def remove(self) -> None:
        """Safe even under a live owner, who would fail to publish and start again."""
        remove(self.data_path)
        remove(self.stem + JOURNAL)


def leftovers_among(folder: str, names: Iterable[str]) -> list[Leftover]:
    stems = {name.rpartition(".")[0] for name in names if name.endswith((DATA, JOURNAL))}
    return [_inspect(os.path.join(folder, stem)) for stem in sorted(stems)]


def _inspect(stem: str) -> Leftover:
    try:
        journal = _open(stem + JOURNAL)
    except (FileNotFoundError, PermissionError):
        return Leftover(stem, Owner.GONE)
    try:
        # The lock comes first: what is read after finding it free is the owner's last word.
        free = try_flock(journal)
        header, checkpoint = parse_journal(os.pread(journal, MAX_BYTES, 0)) or (None, Checkpoint())
        owner = _owner(journal, os.path.dirname(stem), free, header, checkpoint)
    finally:
        close_locked(journal)
    return Leftover(stem, owner, header, _present_part(checkpoint, stem + DATA))


def _open(path: str) -> int:
    try:
        return os.open(path, os.O_RDWR)  # NFS locks only what is open for writing.
    except PermissionError:
        return os.open(path, os.O_RDONLY)


def _owner(
    journal: int, folder: str, free: bool | None, header: Header | None, checkpoint: Checkpoint
) -> Owner:
    if checkpoint.released:
        return Owner.GONE
    if header is None and free is not False:
        return Owner.QUIET
    if header is not None and header.locked and free:
        same_kernel = bool(header.kernel) and header.kernel == kernel_id()
        if same_kernel or is_on_this_machine(journal):
            return Owner.GONE
    now = time.time()
    with contextlib.suppress(OSError):
        now = clock_of(folder)
    if abs(now - os.fstat(journal).st_mtime) < QUIET_AFTER:
        return Owner.ALIVE
    return Owner.FROZEN if free is False else Owner.QUIET


def _present_part(checkpoint: Checkpoint, data_path: str) -> Checkpoint:
    """Leave out what the journal claims beyond the end of the data."""
    status = status_of(data_path)
    length = status.st_size if status else 0
    spans = tuple((start, min(end, length)) for start, end in checkpoint.ranges if start < length)
    return replace(checkpoint, ranges=spans)
