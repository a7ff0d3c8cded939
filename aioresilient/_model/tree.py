"""A commit's whole listing, in the form of huggingface_hub's `trees/<commit>.json`."""

import json
import re
from typing import Any

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.json_text import parse_json
from aioresilient._model.limits import MAX_MANIFEST_BYTES
from aioresilient._model.paths import STATE_FOLDER, check_paths
from aioresilient._model.urls import join
from aioresilient.errors import ManifestError

Tree = dict[str, dict[str, Any]]
"""By path: `size`, `blob_id`, and perhaps `lfs_sha256` with `lfs_size`, and `xet_hash`."""

_FORMAT_VERSION = 1
_HEX = re.compile(r"[0-9a-f]+")


def tree_to_json(tree: Tree) -> bytes:
    files = dict(sorted(tree.items()))
    return json.dumps({"format_version": _FORMAT_VERSION, "files": files}).encode()


def tree_from_json(data: bytes) -> Tree | None:
    """None if it is torn, invalid, unsafe or of another version."""
    try:
        stored = parse_json(data, "the tree", max_bytes=MAX_MANIFEST_BYTES)
        if not isinstance(stored, dict) or stored.get("format_version") != _FORMAT_VERSION:
            return None
        tree = stored.get("files")
        if not isinstance(tree, dict) or any(map(record_fault, tree.values())):
            return None
        check_tree(tree)
    except ManifestError:
        return None
    return tree


def entries_of(tree: Tree, base: str) -> tuple[Entry, ...]:
    """The files as they are served under `base`. A digest's hex is the name of the file's blob."""
    return tuple(
        Entry(path=path, urls=(join(base, path),), size=_size(record), digest=_digest(record))
        for path, record in tree.items()
        if not is_our_state(path)
    )


def is_our_state(path: str) -> bool:
    """A folder that we filled may have been uploaded with its state, which is never fetched."""
    return f"/{STATE_FOLDER}/" in f"/{path.casefold()}"


def check_tree(tree: Tree) -> None:
    check_paths(path for path in tree if not is_our_state(path))


def is_below(path: str, folder: str) -> bool:
    """Whether `path` is in `folder`, or is that very path. "" is the root."""
    return not folder or f"{path}/".startswith(f"{folder}/")


def below(tree: Tree, folder: str) -> Tree:
    return {path: record for path, record in tree.items() if is_below(path, folder)}


def record_fault(record: object) -> str | None:
    """What is wrong with a file's record, if anything. Its hashes become file names."""
    if not isinstance(record, dict):
        return "no record"
    if not is_hash(record.get("blob_id")) or not (
        "lfs_sha256" not in record or is_hash(record["lfs_sha256"], (64,))
    ):
        return "a malformed digest"
    for size in (record.get("size"), _size(record)):
        if type(size) is not int or not 0 <= size < 1 << 63:
            return "no valid size"
    return None


def is_hash(value: object, digits: tuple[int, ...] = (40, 64)) -> bool:
    return isinstance(value, str) and len(value) in digits and _HEX.fullmatch(value) is not None


def _size(record: dict[str, Any]) -> Any:
    return record.get("lfs_size", record.get("size"))


def _digest(record: dict[str, Any]) -> Digest:
    if "lfs_sha256" in record:
        return Digest("sha256", record["lfs_sha256"])
    blob = record["blob_id"]
    return Digest("git-sha1" if len(blob) == 40 else "git-sha256", blob)
