"""A repository at one commit."""

from collections.abc import Mapping
from dataclasses import field

from aioresilient._model.location import RepoLocation
from aioresilient._model.record import record
from aioresilient._model.tree import Tree


@record
class Pin:
    source: RepoLocation
    commit: str
    tree: Tree | None = field(repr=False)
    """The whole listing, if it is known."""
    listed: bool = False
    """The listing has just come from the Hub, so no sound copy of it is stored."""
    parts: Mapping[str, Tree] = field(default_factory=dict, repr=False)
    """In place of `tree`, the listings of the files and folders that were asked for, by path."""
    from_lock: bool = False
    """A lock file names the files. It may name only some, so it gives no listing."""
    ref_assumed: bool = False
    """That lock file does not say which revision it was made from."""

    @property
    def files(self) -> Tree:
        """All that is listed."""
        if self.tree is not None:
            return self.tree
        return {path: record for part in self.parts.values() for path, record in part.items()}

    @property
    def unlisted(self) -> bool:
        """It was fetched file by file, or from a lock file, so some may be missing."""
        return self.tree is None and not self.parts
