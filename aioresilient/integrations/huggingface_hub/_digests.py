"""Which digest a file has. The Hub's ETag is one, but a mirror's may only look like one."""

import functools
import itertools
import logging
import os
import threading

from huggingface_hub import HfApi, constants

from aioresilient._model.digest import Digest
from aioresilient._model.limits import MAX_FILES
from aioresilient._model.tree import is_hash
from aioresilient._model.urls import origin_of
from aioresilient.integrations.huggingface_hub._lookup import Lookup

_THE_HUB = origin_of("https://huggingface.co")
_ONE_PAGE = 1000

_logger = logging.getLogger("aioresilient")
_listing: dict[int, threading.Lock] = {}
"""One thread lists a folder for all. A forked child may find its parent's lock held."""


def as_git_hash(etag: str | None) -> Digest | None:
    return Digest("git-sha1", etag) if etag and is_hash(etag, (40,)) else None


def digest_of(lookup: Lookup, filename: str, etag: str | None) -> Digest | None:
    endpoint = lookup.endpoint or constants.ENDPOINT
    # With SHA-256 commits, the length does not tell git's hash from the content's.
    if etag and len(lookup.commit) == 40:
        if is_hash(etag, (64,)):
            return Digest("sha256", etag)
        from_the_hub = origin_of(endpoint) == _THE_HUB or "/api/resolve-cache/" in lookup.url
        if from_the_hub and (digest := as_git_hash(etag)):
            return digest
    place = endpoint, lookup.repo_type, lookup.repo_id, lookup.commit, filename.rpartition("/")[0]
    headers = tuple(lookup.headers.items())
    with _listing.setdefault(os.getpid(), threading.Lock()):
        digests = _listed(*place, headers, _ONE_PAGE)
        if digests and filename not in digests:
            digests = _listed(*place, headers, MAX_FILES)
    return digests.get(filename)


@functools.lru_cache(maxsize=64)
def _listed(
    endpoint: str,
    repo_type: str,
    repo_id: str,
    commit: str,
    folder: str,
    headers: tuple[tuple[str, str], ...],
    most: int,
) -> dict[str, Digest]:
    """The digests among the first `most` entries of a folder's listing."""
    api = HfApi(endpoint=endpoint, token=False, headers=dict(headers))
    digests = {}
    try:
        items = api.list_repo_tree(repo_id, folder or None, revision=commit, repo_type=repo_type)
        for item in itertools.islice(items, most):
            if lfs := getattr(item, "lfs", None):
                digests[item.path] = Digest("sha256", lfs.sha256)
            elif oid := getattr(item, "blob_id", None):
                digests[item.path] = Digest("git-sha1" if len(oid) == 40 else "git-sha256", oid)
    except Exception as error:  # huggingface_hub itself needs no listing for a file.
        _logger.warning(
            "The endpoint does not list %s (%s), so some files are checked by their size alone",
            *(repo_id, type(error).__name__),
        )
    return digests
