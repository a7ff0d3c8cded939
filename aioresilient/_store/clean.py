"""Removing abandoned partial files."""

import contextlib
import glob
import os
import time
from collections.abc import Container
from dataclasses import dataclass

from aioresilient._model.paths import STATE_FOLDER
from aioresilient._store.files import TEMPORARY, names_in, remove, remove_tree
from aioresilient._store.leftovers import (
    JOURNAL,
    LOCK,
    QUIET_AFTER,
    OwnerState,
    drop_free_locks,
    leftovers_among,
)
from aioresilient._store.lock import is_locked
from aioresilient._store.staging import staging_area
from aioresilient._store.state_folder import remove_if_unused

_TEMPORARY_MAX_AGE = 60.0
"""Seconds for which a small file may wait for its rename. It has no journal to show that."""


@dataclass(slots=True)
class Cleaned:
    files: int = 0
    freed: int = 0
    live: int = 0
    """Partial files that were left, because a process still has them."""


def clean(folder: str, *, keep: Container[str] = (), dry_run: bool = False) -> Cleaned:
    """Clean a Hugging Face cache, or a destination, its staging area and those of its folders.

    Partial files stay if the hex value of their digest is in `keep`. A `dry_run` only counts.
    """
    anywhere = glob.escape(folder)
    states = [f"{folder}/{STATE_FOLDER}", *glob.glob(f"{anywhere}/*/{STATE_FOLDER}")]
    areas = [staging_area(folder), *glob.glob(f"{anywhere}/.?*{STATE_FOLDER}")]
    cleaner, failures = _Cleaner(keep, dry_run), []
    for path in states + areas:
        try:
            if os.path.isdir(path) and not os.path.islink(path):
                (cleaner.clean_state if path in states else cleaner.clean_staging)(path)
        except OSError as error:  # Another user's folder is no reason to skip the others.
            failures.append(error)
    if failures:
        raise failures[0]
    return cleaner.cleaned


class _Cleaner:
    def __init__(self, keep: Container[str], dry_run: bool) -> None:
        self.cleaned = Cleaned()
        self._keep = keep
        self._dry_run = dry_run

    def clean_state(self, state: str) -> bool:
        """Say whether anything here is still wanted."""
        names, in_use = names_in(state), False
        for leftover in leftovers_among(state, names):
            young = _age(leftover.stem + JOURNAL) < QUIET_AFTER
            if leftover.in_use or (leftover.owner is OwnerState.NEW and young):
                self.cleaned.live += 1
                in_use = True
            elif leftover.header and leftover.header.identity.partition(":")[2] in self._keep:
                in_use = True
            else:
                self._remove_data(leftover.data_path)
                self._remove_other(leftover.stem + JOURNAL)
        for path in (os.path.join(state, name) for name in names):
            if path.endswith(TEMPORARY) and _age(path) > _TEMPORARY_MAX_AGE:
                # A folder holds links to staged files, or what an eviction has counted already.
                (self._remove_other if os.path.isdir(path) else self._remove_data)(path)
        if self._dry_run:
            return in_use or any(is_locked(f"{state}/{n}") for n in names if n.endswith(LOCK))
        in_use |= drop_free_locks(state, names)
        remove_if_unused(state)
        return in_use

    def clean_staging(self, area: str) -> None:
        state = os.path.join(area, STATE_FOLDER)
        # Between two files a live transfer holds nothing, so whole files go only from a quiet area.
        quiet = min(_age(area), _age(state)) > QUIET_AFTER
        in_use = self.clean_state(state)
        for folder, _, names in os.walk(area, topdown=False):
            for name in names if quiet and not in_use else ():
                path = os.path.join(folder, name)
                (self._remove_other if folder == state else self._remove_data)(path)
            if not self._dry_run:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def _remove_data(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            size = os.lstat(path).st_blocks * 512
            if not self._dry_run:
                os.unlink(path)
            self.cleaned.files += 1
            self.cleaned.freed += size

    def _remove_other(self, path: str) -> None:
        if not self._dry_run:
            (remove_tree if os.path.isdir(path) else remove)(path)


def _age(path: str) -> float:
    try:
        return time.time() - os.lstat(path).st_mtime
    except FileNotFoundError:
        return float("inf")
