"""How a source differs from its lock file."""

from dataclasses import replace
from typing import Literal

from aioresilient._model.location import locked_to
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import quoted_list
from aioresilient._model.record import record
from aioresilient.errors import IntegrityError, ManifestError

Change = Literal["changed", "added", "removed"]
_CHANGES: tuple[Change, ...] = ("changed", "added", "removed")


def source_of(lock: Manifest, revision: str | None) -> str:
    """What to list, to see whether the lock is current."""
    if repository := locked_to(lock.source):
        return str(replace(repository, revision=revision or lock.ref or "main"))
    if lock.source is None:
        raise ManifestError("the lock file does not name its source; give the source too")
    return lock.source


@record
class Changes:
    name: str
    files: dict[str, Change]
    commits: tuple[str, str] | None = None
    """The lock's and the source's, if they differ."""

    def raise_if_any(self) -> None:
        if not (self.files or self.commits):
            return
        paths = {
            kind: sorted(p for p, change in self.files.items() if change == kind)
            for kind in _CHANGES
        }
        what = "; ".join(f"{kind} {quoted_list(some)}" for kind, some in paths.items() if some)
        moved = "moved from {:.12} to {:.12}".format(*self.commits) if self.commits else "changed"
        advice = "lock it again"
        if set(self.files.values()) == {"added"} and not self.commits:
            advice += ", or choose the files as when it was locked"
        raise IntegrityError(
            f"{self.name} has {moved} ({what or 'the locked files are the same'}); {advice}"
        )
