"""What a call does when one of its files would replace a file of the user's."""

import itertools
import os
from collections.abc import Callable

from aioresilient._model.entry import Entry
from aioresilient._model.paths import printable, quoted, quoted_list
from aioresilient._progress.log import logger
from aioresilient._store.files import have_same_bytes, status_of
from aioresilient._store.layout import could_be
from aioresilient._store.ownership import Ownership
from aioresilient._store.update import Update
from aioresilient.errors import ManifestError


class OverwriteGuard:
    def __init__(self, root: str, ownership: Ownership, update: Update) -> None:
        self._root = root
        self._ownership = ownership
        self._update = update

    def check(self, is_right: Callable[[Entry], bool]) -> None:
        """Before the transfer: refuse without a destination, and else warn."""
        update = self._update
        # To replace a file that the call names, or one that fails `verify`, is the call's purpose.
        if update.names_the_file:
            return
        if update.may_overwrite and (update.is_anonymous or update.request.distrust):
            return
        existing = (entry for entry in update.entries if self._is_taken(entry))
        differing = (e.path for e in existing if not is_right(e) and not self._may_be_equal(e))
        if not (foreign := self._ownership.foreign(differing)):
            return
        if not update.may_overwrite:
            raise self._refusal(foreign)
        logger.warning(
            "This replaces %s in %s, which no earlier download is known to have written",
            *(quoted_list(foreign), printable(self._root)),
        )

    def before_replacing(self, entry: Entry, new: str) -> None:
        """The last check: the bytes are now at hand, and a file may have appeared meanwhile."""
        if self._update.may_overwrite or not self._is_taken(entry):
            return
        old = f"{self._root}/{entry.path}"
        if not self._ownership.foreign([entry.path]) or have_same_bytes(old, new):
            return
        if not self._update.names_the_file:
            raise self._refusal([entry.path])
        names = (f"{old}.~{number}~" for number in itertools.count(1))  # As `cp --backup` has it.
        backup = next(name for name in names if not os.path.lexists(name))
        os.rename(old, backup)
        logger.warning(
            "No earlier download is known to have written the existing %s, so it is kept as %s",
            *(quoted(entry.path), printable(backup)),
        )

    def _is_taken(self, entry: Entry) -> bool:
        path = f"{self._root}/{entry.path}"
        return os.path.lexists(path) and not os.path.isdir(path)

    def _may_be_equal(self, entry: Entry) -> bool:
        """Without a digest, only the bytes tell, so `before_replacing` decides."""
        if self._update.may_overwrite or entry.digest or entry.size is None:
            return False
        status = status_of(f"{self._root}/{entry.path}")
        return status is not None and could_be(status, entry)

    def _refusal(self, paths: list[str]) -> ManifestError:
        return ManifestError(
            f"this would replace your own {quoted_list(paths)} in {printable(self._root)}; "
            "give another destination, or allow it with --to . (to='.')"
        )
