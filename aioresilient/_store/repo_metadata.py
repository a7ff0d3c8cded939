"""A repository's refs and listings, as the Hugging Face cache keeps them."""

import os
import re

from aioresilient._model.location import RepoLocation
from aioresilient._model.tree import Tree, tree_from_json, tree_to_json
from aioresilient._store.files import write_atomically


class RepoMetadata:
    def __init__(self, folder: str, source: RepoLocation, *, staging: str | None = None) -> None:
        self._folder = folder
        self._staging = staging or folder
        self._source = source
        self._ref = os.path.join(folder, "refs", source.revision)

    def commit(self) -> str | None:
        """The commit that the source's revision last stood for."""
        if self._source.pinned:
            return self._source.revision
        text = _read(self._ref).decode(errors="replace").strip()
        return text if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text) else None

    def tree(self, commit: str) -> Tree | None:
        data = _read(self._tree_path(commit))
        return tree_from_json(data) if data else None

    def keep_tree(self, commit: str, tree: Tree, *, known_absent: bool) -> None:
        path = self._tree_path(commit)
        if known_absent or not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, tree_to_json(tree), staging=self._staging)

    def keep_ref(self, commit: str) -> None:
        if not self._source.pinned and _read(self._ref) != commit.encode():
            os.makedirs(os.path.dirname(self._ref), exist_ok=True)
            # A temporary file in `refs` would read as a ref, and spoil a scan of the cache.
            write_atomically(self._ref, commit.encode(), staging=self._staging)

    def _tree_path(self, commit: str) -> str:
        return os.path.join(self._folder, "trees", f"{commit}.json")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    # huggingface_hub writes listings that only their owner can read.
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return b""
