"""A lock file of the Hub, on its way into the Hugging Face cache."""

from dataclasses import replace

from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import quoted
from aioresilient._model.pin import Pin
from aioresilient._model.resolved import Resolved
from aioresilient.errors import ManifestError

_BLOB_NAMES = ("sha256", "git-sha1", "git-sha256")


def pin_of(lock: Resolved, locked: RepoLocation, revision: str | None) -> Pin:
    """`revision` names the ref to write, in place of the lock's own."""
    for entry in lock.manifest.files:
        if entry.digest is None or entry.digest.algorithm not in _BLOB_NAMES:
            raise ManifestError(
                f"the cache names files by the Hub's digests, and {quoted(entry.path)} has none; "
                "make the lock file again, or give a destination"
            )
    ref = revision or lock.ref
    source = replace(locked, revision=ref or "main")
    if source.pinned and source.revision != locked.revision:
        raise ManifestError(
            f"the lock file is of commit {locked.revision} and not {source.revision}; "
            "give a branch or a tag as the revision, or none"
        )
    return Pin(source, locked.revision, None, from_lock=True, ref_assumed=ref is None)
