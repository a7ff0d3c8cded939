"""A repository's refs and listings, as the Hugging Face cache keeps them."""

import os
from pathlib import PurePosixPath

from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import STATE_FOLDER
from aioresilient._model.pin import Pin
from aioresilient._model.tree import Tree, below, is_hash, tree_from_json, tree_to_json
from aioresilient._store.files import names_in, read_if_present, remove, write_atomically
from aioresilient._store.layout import short_hash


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
        text = read_if_present(self._ref).decode(errors="replace").strip()
        return text if is_hash(text) else None

    def tree(self, commit: str) -> Tree | None:
        return _read_tree(self._tree_path(commit)) or _read_tree(self._private_path(commit))

    def part(self, commit: str, path: str) -> Tree:
        """The listing of one file or folder, from its own or that of a folder above. Else empty."""
        for stored in (path, *map(str, PurePosixPath(path).parents[:-1])):
            if part := _read_tree(self._part_path(commit, stored)):
                return below(part, path)
        return {}

    def files_in_parts(self, commit: str) -> set[str]:
        folder = self._parts_folder(commit)
        return {path for name in names_in(folder) for path in _read_tree(f"{folder}/{name}") or ()}

    def keep_parts(self, pin: Pin) -> None:
        """They stay out of `trees`, where huggingface_hub would take one for the whole."""
        for path, part in pin.parts.items():
            self._keep(self._part_path(pin.commit, path), part, replace=pin.listed)

    def keep_tree(self, commit: str, tree: Tree, *, known_absent: bool) -> None:
        self._keep(self._tree_path(commit), tree, replace=known_absent)

    def _keep(self, path: str, tree: Tree, *, replace: bool) -> None:
        if replace or not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, tree_to_json(tree), staging=self._staging)

    def has_tree(self, commit: str) -> bool:
        """Whether huggingface_hub finds a listing."""
        return os.path.exists(self._tree_path(commit))

    def keep_private_tree(self, commit: str, tree: Tree) -> bool:
        """Store a listing that huggingface_hub does not read. False if there was one already."""
        is_new = not os.path.exists(path := self._private_path(commit))
        write_atomically(path, tree_to_json(tree), staging=self._staging)
        return is_new

    def drop_private_tree(self, commit: str) -> None:
        remove(self._private_path(commit))

    def keep_ref(self, commit: str) -> None:
        if not self._source.pinned and read_if_present(self._ref) != commit.encode():
            os.makedirs(os.path.dirname(self._ref), exist_ok=True)
            # A temporary file in `refs` would read as a ref, and spoil a scan of the cache.
            write_atomically(self._ref, commit.encode(), staging=self._staging)

    def _tree_path(self, commit: str) -> str:
        return os.path.join(self._folder, "trees", f"{commit}.json")

    def _private_path(self, commit: str) -> str:
        return os.path.join(self._folder, STATE_FOLDER, f"{commit}.tree")

    def _parts_folder(self, commit: str) -> str:
        return os.path.join(self._folder, "parts", commit)

    def _part_path(self, commit: str, path: str) -> str:
        return os.path.join(self._parts_folder(commit), f"{short_hash(path)}.json")


def repo_metadata_in(root: str, source: RepoLocation) -> RepoMetadata:
    """What a folder remembers of the repository that it holds, for when the Hub cannot be asked."""
    state = os.path.join(root, STATE_FOLDER)
    return RepoMetadata(os.path.join(state, source.folder), source, staging=state)


def _read_tree(path: str) -> Tree | None:
    data = read_if_present(path)
    return tree_from_json(data) if data else None
