"""Partial files that others made: whose they are, and what in them can be used."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

from aioresilient._model.paths import printable
from aioresilient._model.record import record
from aioresilient._store.files import names_in, remove, status_of
from aioresilient._store.journal import MAX_BYTES, Checkpoint, Header, parse_journal
from aioresilient._store.lock import FileLock, close_locked, try_flock
from aioresilient._store.volume import clock_of, is_on_this_machine, kernel_id

DATA = ".data"
JOURNAL = ".journal"
LOCK = ".lock"
QUIET_AFTER = 10.0
"""Seconds without a heartbeat, after which an owner is no longer waited for."""


class OwnerState(Enum):
    NEW = auto()
    """It has no header and no data: it is only just beginning, or it died then."""
    ALIVE = auto()
    FROZEN = auto()
    """It holds its lock, but has been quiet."""
    QUIET = auto()
    """Perhaps dead, perhaps frozen: its lock proves nothing."""
    GONE = auto()
    """It released the file or is provably dead, and so can write no more."""


@record
class Leftover:
    stem: str
    owner: OwnerState
    header: Header | None = None
    checkpoint: Checkpoint = Checkpoint()

    @property
    def data_path(self) -> str:
        return self.stem + DATA

    @property
    def in_use(self) -> bool:
        return self.owner in (OwnerState.ALIVE, OwnerState.FROZEN)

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
    return [inspect(os.path.join(folder, stem)) for stem in sorted(stems)]


def drop_free_locks(folder: str, names: Iterable[str]) -> bool:
    """Remove the lock files that nobody holds, and say whether any is held."""
    held = False
    for name in names:
        if name.endswith(LOCK):
            lock = FileLock(f"{folder}/{name}", private=True)
            held |= not lock.try_acquire()
            lock.release()
    return held


def is_in_use(folder: str) -> bool:
    """Whether some call has a partial file or a lock in this state folder."""
    names = names_in(folder)
    partials = leftovers_among(folder, names)
    return any(other.in_use for other in partials) or drop_free_locks(folder, names)


def inspect(stem: str) -> Leftover:
    # Data is made after the header. So if it is there before the header is missed, that was lost.
    without_header = OwnerState.QUIET if status_of(stem + DATA) else OwnerState.NEW
    try:
        journal = os.open(stem + JOURNAL, os.O_RDONLY)
    except FileNotFoundError:
        return Leftover(stem, OwnerState.GONE)
    except PermissionError:  # Another user's, under a strict umask.
        status = status_of(stem + JOURNAL)
        return Leftover(
            stem, OwnerState.ALIVE if status and _is_recent(status, stem) else OwnerState.QUIET
        )
    try:
        # An owner locks its journal before the first write, and must not find us in its way.
        if not os.fstat(journal).st_size:
            return Leftover(stem, without_header)
        # The lock comes first: what is read after finding it free is final.
        free = try_flock(journal, shared=True)
        header, checkpoint = parse_journal(os.pread(journal, MAX_BYTES, 0)) or (None, Checkpoint())
        if header is None and free is not False:
            return Leftover(stem, without_header)
        owner = _owner(journal, stem, free, header, checkpoint)
    finally:
        close_locked(journal)
    return Leftover(stem, owner, header, _present_part(checkpoint, stem + DATA))


def saved_progress(stem: str) -> tuple[Header, Checkpoint] | None:
    """What a partial file holds. Unlike `inspect`, it takes no lock and touches nothing."""
    with contextlib.suppress(OSError), open(stem + JOURNAL, "rb") as journal:
        if parsed := parse_journal(journal.read(MAX_BYTES)):
            return parsed[0], _present_part(parsed[1], stem + DATA)
    return None


def _owner(
    journal: int, stem: str, free: bool | None, header: Header | None, checkpoint: Checkpoint
) -> OwnerState:
    if checkpoint.released:
        return OwnerState.GONE
    if header and header.locked and free and (_ran_here(header) or is_on_this_machine(journal)):
        return OwnerState.GONE
    if _is_recent(os.fstat(journal), stem):
        return OwnerState.ALIVE
    return OwnerState.FROZEN if free is False else OwnerState.QUIET


def _ran_here(header: Header) -> bool:
    """Where there is no boot id, as on macOS, the host's name has to do."""
    return header.kernel == kernel_id() and bool(
        header.kernel or header.host == os.uname().nodename
    )


def _is_recent(journal: os.stat_result, stem: str) -> bool:
    now = time.time()
    with contextlib.suppress(OSError):
        now = clock_of(os.path.dirname(stem))
    return abs(now - journal.st_mtime) < QUIET_AFTER


def _present_part(checkpoint: Checkpoint, data_path: str) -> Checkpoint:
    """Leave out what the journal claims beyond the end of the data."""
    status = status_of(data_path)
    length = status.st_size if status else 0
    spans = tuple((start, min(end, length)) for start, end in checkpoint.ranges if start < length)
    return replace(checkpoint, ranges=spans)
