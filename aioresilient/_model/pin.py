"""A repository at one commit."""

from dataclasses import dataclass, field

from aioresilient._model.location import RepoLocation
from aioresilient._model.tree import Tree


@dataclass(frozen=True, slots=True)
class Pin:
    source: RepoLocation
    commit: str
    tree: Tree | None = field(repr=False)
    """The whole listing. None for a snapshot that an older client cached without one."""
    listed: bool = False
    """The tree has just come from the Hub, so no sound copy of it is stored."""
