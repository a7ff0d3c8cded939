"""A lock file of the Hub, on its way into the Hugging Face cache."""

from dataclasses import replace

from aioresilient._model.location import RepoLocation, locked_to
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import quoted
from aioresilient._model.pin import Pin
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient.errors import ManifestError

_BLOB_NAMES = ("sha256", "git-sha1", "git-sha256")


def pin_of(lock: Resolved, locked: RepoLocation, request: Request) -> Pin:
    """The request's revision names the ref to write, in place of the lock's own."""
    for entry in lock.manifest.files:
        if entry.digest is None or entry.digest.algorithm not in _BLOB_NAMES:
            raise ManifestError(
                f"the cache names files by the Hub's digests, and {quoted(entry.path)} has none; "
                "make the lock file again, or give a destination"
            )
    ref = request.revision or lock.ref
    source = replace(locked, revision=ref or "main")
    if source.pinned and source.revision != locked.revision:
        raise ManifestError(
            f"the lock file is of commit {locked.revision} and not {source.revision}; "
            "give a branch or a tag as the revision, or none"
        )
    for other in (each for each in request.sources if isinstance(each, Manifest)):
        rival = locked_to(other.source)
        differs = rival and rival.folder == locked.folder and rival.revision != locked.revision
        if differs and (request.revision or other.ref or "main") == source.revision:
            raise ManifestError(
                f"two lock files put {source.revision} of {source.repo} at different commits; "
                "give one at a time, and last the one that programs should find"
            )
    return Pin(source, locked.revision, None, from_lock=True, ref_assumed=ref is None)
