"""The types that calls return or pass to callbacks, for annotations."""

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._progress.snapshot import FileProgress
from aioresilient._retry.block import Attempt
from aioresilient._retry.events import PolicyEvent
from aioresilient._tasks.group import Group, Handle

__all__ = ["Attempt", "Digest", "Entry", "FileProgress", "Group", "Handle", "PolicyEvent"]
