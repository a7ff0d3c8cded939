"""Removing abandoned partial files."""

import contextlib
import glob
import os
import time
from dataclasses import dataclass

from aioresilient._model.paths import STATE_FOLDER
from aioresilient._store.files import TEMPORARY, names_in, remove, remove_tree
from aioresilient._store.leftovers import (
    JOURNAL,
    QUIET_AFTER,
    OwnerState,
    drop_free_locks,
    leftovers_among,
)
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


def clean(folder: str) -> Cleaned:
    """Clean a Hugging Face cache, or a destination, its staging area and those of its folders."""
    anywhere = glob.escape(folder)
    states = [f"{folder}/{STATE_FOLDER}", *glob.glob(f"{anywhere}/*/{STATE_FOLDER}")]
    areas = [staging_area(folder), *glob.glob(f"{anywhere}/.?*{STATE_FOLDER}")]
    cleaned, failures = Cleaned(), []
    for path in states + areas:
        try:
            if os.path.isdir(path) and not os.path.islink(path):
                (_clean_state if path in states else _clean_staging)(path, cleaned)
        except OSError as error:  # Another user's folder is no reason to skip the others.
            failures.append(error)
    if failures:
        raise failures[0]
    return cleaned


def _clean_state(state: str, cleaned: Cleaned) -> bool:
    """Say whether any process is still at work here."""
    names, in_use = names_in(state), False
    for leftover in leftovers_among(state, names):
        young = _age(leftover.stem + JOURNAL) < QUIET_AFTER
        if leftover.in_use or (leftover.owner is OwnerState.NEW and young):
            cleaned.live += 1
            in_use = True
        else:
            _remove(leftover.data_path, cleaned)
            remove(leftover.stem + JOURNAL)
    for path in (os.path.join(state, name) for name in names):
        if path.endswith(TEMPORARY) and _age(path) > _TEMPORARY_MAX_AGE:
            if os.path.isdir(path):
                remove_tree(path)  # Links to staged files, which free nothing.
            else:
                _remove(path, cleaned)
    in_use |= drop_free_locks(state, names)
    remove_if_unused(state)
    return in_use


def _clean_staging(area: str, cleaned: Cleaned) -> None:
    state = os.path.join(area, STATE_FOLDER)
    # Between two files a live transfer holds nothing, so whole files go only from a quiet area.
    quiet = min(_age(area), _age(state)) > QUIET_AFTER
    in_use = _clean_state(state, cleaned)
    for folder, _, names in os.walk(area, topdown=False):
        for name in names if quiet and not in_use else ():
            if folder == state:
                remove(os.path.join(folder, name))
            else:
                _remove(os.path.join(folder, name), cleaned)
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _age(path: str) -> float:
    try:
        return time.time() - os.lstat(path).st_mtime
    except FileNotFoundError:
        return float("inf")


def _remove(path: str, cleaned: Cleaned) -> None:
    with contextlib.suppress(FileNotFoundError):
        size = os.lstat(path).st_blocks * 512
        os.unlink(path)
        cleaned.files += 1
        cleaned.freed += size
