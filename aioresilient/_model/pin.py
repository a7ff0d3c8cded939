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

    @property
    def files(self) -> Tree:
        """All that is listed."""
        if self.tree is not None:
            return self.tree
        return {path: record for part in self.parts.values() for path, record in part.items()}

    @property
    def unlisted(self) -> bool:
        """Another client has fetched it file by file, so some may be missing."""
        return self.tree is None and not self.parts
