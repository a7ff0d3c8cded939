"""What this machine knows of a repository without asking a Hub. All of it blocks."""

import os
import re

from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import path_fault
from aioresilient._model.pin import Pin
from aioresilient._model.request import Request
from aioresilient._model.tree import Tree, below
from aioresilient._store import local_dir
from aioresilient._store.placement import folder_for
from aioresilient._store.repo_metadata import RepoMetadata, repo_metadata_in

_MOST_PARTS = 16
_LARGE = 1000
"""Files in a listing, past which it is worth keeping a part of it by itself."""


def parts_wanted(source: RepoLocation, request: Request) -> tuple[str, ...]:
    """Files and folders that hold all that is asked for. None where it may be anywhere."""
    if source.path:
        return (source.path,)
    paths = {re.sub(r"(^|/)[^/]*[*?\[\\].*|/$", "", pattern) for pattern in request.include}
    return () if len(paths) > _MOST_PARTS or any(map(path_fault, paths)) else tuple(sorted(paths))


class StoredRepository:
    def __init__(self, source: RepoLocation, request: Request, cache: str) -> None:
        self.folder = os.path.join(cache, source.folder)
        self.wanted = parts_wanted(source, request)
        self._source = source
        self._to = None if request.to is None else folder_for(request, source.name)
        self._in_cache = RepoMetadata(self.folder, source)
        self._metadata = [self._in_cache]
        if self._to is not None:
            self._metadata.insert(0, repo_metadata_in(self._to, source))

    def commit(self) -> str | None:
        """The commit that the revision last stood for."""
        return next(filter(None, (metadata.commit() for metadata in self._metadata)), None)

    def pin(self, commit: str) -> Pin | None:
        """With a stored listing of all that is asked for, if there is one."""
        for metadata in self._metadata if self.wanted else ():
            parts = {path: metadata.part(commit, path) for path in self.wanted}
            if all(parts.values()):
                return Pin(self._source, commit, None, parts=parts)
        trees = (metadata.tree(commit) for metadata in self._metadata)
        tree = next((tree for tree in trees if tree is not None), None)
        return None if tree is None else self._narrowed(commit, tree)

    def _narrowed(self, commit: str, tree: Tree) -> Pin:
        """The parts are stored in their turn, so that the next hit need not read the whole."""
        if self.wanted and len(tree) > _LARGE:
            parts = {path: below(tree, path) for path in self.wanted}
            if all(parts.values()):
                return Pin(self._source, commit, None, parts=parts)
        return Pin(self._source, commit, tree)

    def files_in_parts(self, commit: str) -> set[str]:
        """Those that earlier calls have asked for by name or by folder."""
        return self._in_cache.files_in_parts(commit)

    def from_local_dir(self) -> Pin | None:
        """The destination, if huggingface_hub has filled it, and no other revision is wanted."""
        if self._to is None or (last := local_dir.last_download(self._to)) is None:
            return None
        commit, fetched = last
        if self._source.revision not in ("main", commit):
            return None
        tree = RepoMetadata(local_dir.metadata_folder(self._to), self._source).tree(commit)
        return Pin(self._source, commit, tree, parts={} if tree else {"": fetched})
