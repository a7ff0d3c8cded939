"""Choosing the revisions that leave the Hugging Face cache. It touches no file."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from aioresilient._model.location import locked_to
from aioresilient._model.manifest import Manifest
from aioresilient._store.cache_contents import CacheContents, CachedPartial, CachedRevision


class Kept:
    """What lock files protect: their revisions, and their files' blobs and partial files."""

    def __init__(self, locks: Iterable[Manifest] = ()) -> None:
        self.commits: set[str] = set()
        self.digests: set[str] = set()
        for lock in locks:
            if source := locked_to(lock.source):
                # The commit alone, since a renamed repository is cached under each of its names.
                self.commits.add(source.revision)
            self.digests.update(entry.digest.hex for entry in lock.files if entry.digest)


@dataclass(slots=True)
class EvictionPlan:
    revisions: list[CachedRevision] = field(default_factory=list)
    """Those that go, the least recently used first."""
    partials: list[CachedPartial] = field(default_factory=list)
    """huggingface_hub's abandoned ones, which go. Ours are left to `clean`."""
    needed: set[str] = field(default_factory=set)
    """The blobs that stay. All others go."""
    size: int = 0
    """Of the cache, afterwards."""


def plan_eviction(
    contents: CacheContents, kept: Kept, *, max_size: int | None, used_before: float | None
) -> EvictionPlan:
    """Blobs that no revision needs go in any case: an interrupted eviction leaves such."""
    plan, users = EvictionPlan(), Counter(contents.users)
    for repo in contents.repos:
        for blob, chain in repo.blobs.items():
            if repo.busy or blob.rpartition("/")[2] in kept.digests:
                users.update(chain)
        for partial in repo.partials:
            if partial.in_use or partial.key in kept.digests:
                plan.size += partial.size
            elif not partial.ours:
                plan.partials.append(partial)
    plan.size += contents.size_of(users)
    busy = {repo.name for repo in contents.repos if repo.busy}
    for revision in contents.revisions:
        too_large = max_size is not None and plan.size > max_size
        too_old = used_before is not None and contents.last_use(revision) < used_before
        if not (too_large or too_old):
            break
        if revision.repo not in busy and revision.commit not in kept.commits:
            users.subtract(revision.needs)
            plan.size -= contents.size_of(path for path in revision.needs if not users[path])
            plan.revisions.append(revision)
    plan.needed = set(+users)
    return plan
