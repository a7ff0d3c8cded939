"""Carrying out an eviction, in an order that leaves a valid cache after each step.

huggingface_hub rejects a repository with a broken link, a ref without its snapshot, or no
`snapshots` folder, and offline it serves half a snapshot as a whole one. So the refs go first, then
the snapshot in one rename, and then its listings and what it linked to.
"""

import contextlib
import os
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from aioresilient._model.paths import STATE_FOLDER
from aioresilient._model.tree import is_hash
from aioresilient._store.cache_contents import (
    CacheContents,
    CachedRepo,
    CachedRevision,
    is_being_fetched,
    needed_now,
    refs_of,
)
from aioresilient._store.eviction_plan import EvictionPlan
from aioresilient._store.files import (
    TEMPORARY,
    in_folder,
    names_in,
    remove,
    remove_tree,
    status_of,
    temporary_in,
)
from aioresilient._store.leftovers import QUIET_AFTER
from aioresilient._store.lock import is_locked
from aioresilient._store.shared_blobs import remove_unless_linked
from aioresilient._store.state_folder import remove_if_unused

_TRASH = f"{STATE_FOLDER}/evicted{TEMPORARY}"
_METADATA = {"trees": ".json", "parts": "", ".no_exist": "", STATE_FOLDER: ".tree"}
"""The folders that have an entry for each commit, and what follows the commit in its name."""


@dataclass(slots=True)
class Evicted:
    revisions: list[CachedRevision] = field(default_factory=list)
    partial_files: int = 0
    freed: int = 0
    size: int = 0
    """Of the cache, afterwards."""
    failures: list[OSError] = field(default_factory=list)


def predict(contents: CacheContents, plan: EvictionPlan) -> Evicted:
    return _measured(Evicted(plan.revisions), contents, plan, is_gone=lambda _: True)


def evict(contents: CacheContents, plan: EvictionPlan) -> Evicted:
    """What has come into use since the plan was made is left."""
    evicted, linked_from = Evicted(), dict[str, list[str]]()
    for repo in contents.repos:
        for blob, chain in repo.blobs.items():
            linked_from.setdefault(chain[-1], []).append(blob)
        try:
            _evict_from(repo, plan, evicted)
        except OSError as error:  # Another user's repository is no reason to skip the others.
            evicted.failures.append(error)
    for path in set(contents.shared) - plan.needed:
        try:
            remove_unless_linked(contents.folder, path, linked_from.get(path, ()))
        except OSError as error:
            evicted.failures.append(error)
    evicted.revisions.sort(key=contents.last_use)
    return _measured(evicted, contents, plan, is_gone=lambda path: not os.path.lexists(path))


def _measured(
    evicted: Evicted, contents: CacheContents, plan: EvictionPlan, is_gone: Callable[[str], bool]
) -> Evicted:
    sizes = {path: contents.data[path].st_size for path in contents.data.keys() - plan.needed}
    sizes.update((partial.path, partial.size) for partial in plan.partials)
    evicted.partial_files = sum(is_gone(partial.path) for partial in plan.partials)
    evicted.freed = sum(size for path, size in sizes.items() if is_gone(path))
    evicted.size = plan.size + sum(sizes.values()) - evicted.freed
    return evicted


def _evict_from(repo: CachedRepo, plan: EvictionPlan, evicted: Evicted) -> None:
    trash = f"{repo.folder}/{_TRASH}"
    remove_tree(trash)
    for partial in repo.partials:
        if partial in plan.partials:
            remove(partial.path)
    revisions = [revision for revision in plan.revisions if revision.repo == repo.name]
    blobs = repo.blobs.keys() - plan.needed
    has_work = revisions or blobs or any(_stale_metadata(repo))
    if not has_work or is_being_fetched(repo.folder, repo.locks):
        return
    for revision in revisions:
        status = status_of(revision.snapshot)
        if status and status.st_mtime == revision.recorded_use:
            _remove_revision(repo, revision, trash)
            evicted.revisions.append(revision)
    for path in _stale_metadata(repo, {revision.commit for revision in revisions}):
        with contextlib.suppress(PermissionError):  # Another user's, and it holds no data.
            _move(path, temporary_in(trash))
    _trash_blobs(repo, blobs - needed_now(repo), trash)
    remove_tree(trash)
    remove_if_unused(os.path.dirname(trash))
    _remove_if_empty(repo)


def _remove_revision(repo: CachedRepo, revision: CachedRevision, trash: str) -> None:
    os.makedirs(trash, exist_ok=True)  # Fail here, and not after the refs are gone.
    for ref, commit in refs_of(repo.folder).items():
        if commit == revision.commit:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{repo.folder}/refs/{ref}")
    _move(revision.snapshot, temporary_in(trash))


def _stale_metadata(repo: CachedRepo, evicted: Container[str] = ()) -> Iterator[str]:
    """That of commits without a snapshot, whoever removed it. A download's comes first, though."""
    for folder, suffix in _METADATA.items():
        for name in names_in(f"{repo.folder}/{folder}"):
            commit, path = name.partition(".")[0], f"{repo.folder}/{folder}/{name}"
            if not is_hash(commit) or name != commit + suffix:
                continue
            if os.path.lexists(f"{repo.folder}/snapshots/{commit}"):
                continue
            status = status_of(path)
            if commit in evicted or (status and time.time() - status.st_mtime > QUIET_AFTER):
                yield path


def _trash_blobs(repo: CachedRepo, blobs: set[str], trash: str) -> None:
    """A download that has just begun may link to one, so look again before any is deleted."""

    def is_claimed(blob: str) -> bool:
        return is_locked(f"{repo.locks}/{os.path.basename(blob)}.lock")

    moved = {blob: temporary_in(trash) for blob in blobs if not is_claimed(blob)}
    for blob, path in moved.items():
        _move(blob, path)
    if moved:
        for blob in {*filter(is_claimed, moved)} | (needed_now(repo) & moved.keys()):
            _move(moved[blob], blob)


def _move(path: str, target: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # Another eviction may be ahead of this one.
        if os.path.lexists(path):
            in_folder(target, lambda: os.replace(path, target))


def _remove_if_empty(repo: CachedRepo) -> None:
    """Its lock files stay: deleting one would let two processes in."""
    in_use = (names_in(f"{repo.folder}/{name}") for name in ("snapshots", "blobs", STATE_FOLDER))
    ours = {"snapshots", "blobs", "refs", *_METADATA}
    if any(in_use) or not ours.issuperset(names_in(repo.folder)):
        return
    # The one place outside the repository where huggingface_hub's scan ignores a folder.
    trash = f"{repo.locks}/evicted{TEMPORARY}"
    cache = os.path.dirname(os.path.dirname(repo.locks))
    if os.path.dirname(repo.folder) == cache and not is_being_fetched(repo.folder, repo.locks):
        remove_tree(trash)
        with contextlib.suppress(OSError):  # It holds no data, so it may as well stay.
            _move(repo.folder, trash)
        remove_tree(trash)
