"""What `hf download --local-dir` notes in its folder: commits, but not the repository or branch."""

import contextlib
import os
from pathlib import Path

from aioresilient._model.tree import Tree, is_hash


def metadata_folder(root: str) -> str:
    """It keeps `trees/` as a repository's folder in the cache does."""
    return os.path.join(root, ".cache", "huggingface")


def last_download(root: str) -> tuple[str, Tree] | None:
    """The commit that was fetched last, and the files that were fetched of it."""
    notes = Path(metadata_folder(root), "download")
    found: list[tuple[float, str, str, str]] = []
    for note in notes.rglob("*.metadata"):
        with contextlib.suppress(OSError, ValueError):
            commit, etag, when = note.read_text().split()
            if is_hash(commit) and is_hash(etag):
                path = note.relative_to(notes).as_posix().removesuffix(".metadata")
                found.append((float(when), commit, path, etag))
    if not found:
        return None
    last = max(found)[1]
    return last, {path: _record(root, path, etag) for _, at, path, etag in found if at == last}


def _record(root: str, path: str, etag: str) -> dict[str, object]:
    try:
        size = os.path.getsize(os.path.join(root, path))
    except OSError:
        size = 1  # Any size at which it is missing will do: an empty file needs no bytes.
    return {"size": size, "blob_id": etag} | ({"lfs_sha256": etag} if len(etag) == 64 else {})
