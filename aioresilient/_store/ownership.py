"""Which files of a folder are the user's, and which an earlier version of the source left.

A file is ours only while its bytes are those that we wrote. Once edited, it is the user's.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Sequence

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.load_order import preferred_weights
from aioresilient._model.paths import STATE_FOLDER, path_fault, printable, quoted_list
from aioresilient._model.urls import join
from aioresilient._progress.log import logger
from aioresilient._store.files import matches, names_in, status_of
from aioresilient._store.layout import identity_of
from aioresilient._store.receipts import Installed, Receipt, in_listings, in_receipts
from aioresilient._store.records import Records
from aioresilient._store.update import Update
from aioresilient.errors import ManifestError


class Ownership:
    def __init__(self, root: str, records: Records, update: Update) -> None:
        self._root = root
        self._state = os.path.join(root, STATE_FOLDER)
        self._records = records
        self._update = update
        self._receipt = Receipt(self._state, update.receipt_name) if update.receipt_name else None
        self.originals: set[str] = set()
        """Files that were there already, and are their own source. They are no copies of ours."""
        self._known: dict[str, set[Installed]] | None = None
        """What any source has put there, by path. It is read once, when first needed."""

    def foreign(self, paths: Iterable[str]) -> list[str]:
        """Those of these existing files that no source has put there."""
        unrecorded = {path for path in paths if not self._is_recorded(path)}
        if not unrecorded:
            return []
        if self._known is None:
            known: dict[str, set[Installed]] = {}
            for file in (*in_receipts(self._state), *self._without_receipts()):
                known.setdefault(file.path, set()).add(file)
            self._known = known
        files = (file for path in unrecorded for file in self._known.get(path, ()))
        return sorted(unrecorded - self._unchanged(files))

    def begin(self) -> None:
        """Note the files before they arrive, so that an interrupted call's are known too."""
        if self._receipt is not None:
            stored = self._receipt.read()
            earlier = self._installed(stored)
            if stored is None and not earlier and self._update.repo is not None:
                self._warn_of_unattributed()
            # One that can come only from its own path may be an original that is missing for now.
            coming = (e for e in self._update.entries if e.urls != (f"{self._root}/{e.path}",))
            files = earlier.union(self._brought(coming, earlier))
            if new := files - (stored or set()):
                with contextlib.suppress(PermissionError):  # Another user's, under a strict umask.
                    self._receipt.append(new)

    def _brought(self, entries: Iterable[Entry], earlier: set[Installed]) -> Iterable[Installed]:
        originals = self.originals and self.originals - {file.path for file in earlier}
        return (self._update.installed(entry) for entry in entries if entry.path not in originals)

    def _warn_of_unattributed(self) -> None:
        """Before there were receipts, a lock file left records of large files, but not whose."""
        records = (r for r in self._records.latest() if r.content.identity.startswith("sha256:"))
        paths = {r.path for r in records if not path_fault(r.path) and self._is_recorded(r.path)}
        paths -= {entry.path for entry in self._update.entries}
        if paths and (unknown := paths - {file.path for file in self._of_other_sources()}):
            logger.warning(
                "%s holds %s from an earlier download of an unknown source; "
                "remove what another version of this one left",
                *(printable(self._root), quoted_list(sorted(unknown))),
            )

    def _warn_of_preferred_weights(self, entries: Sequence[Entry], stale: list[Installed]) -> None:
        """Weights that another source or tool left are not stale, but may load in place of ours."""
        if self._update.source is None:
            return
        others = preferred_weights({entry.path for entry in entries}) - {f.path for f in stale}
        there = (path for path in others if os.path.isfile(f"{self._root}/{path}"))
        if found := sorted(filter(self._update.lacks, there)):
            logger.warning(
                "%s also holds %s, which a loader reads in place of the weights of %s; "
                "remove that yourself, or choose another folder",
                *(printable(self._root), quoted_list(found), printable(self._update.source)),
            )

    def stale(self, entries: Sequence[Entry]) -> list[Installed]:
        """The files that another version left, if `entries` are what this one has brought."""
        if self._receipt is None:
            return []
        return self._split(self._installed(self._receipt.read()), entries)[1]

    def blocking(self) -> list[Installed]:
        """The stale files that are where this version has a folder, or below one of its files."""
        files = {entry.path for entry in self._update.entries}
        folders = {folder for path in files for folder in _parents(path)}
        in_the_way = {
            file
            for file in (self._installed(self._receipt.read()) if self._receipt else ())
            if file.path in folders or not files.isdisjoint(_parents(file.path))
        }
        return self._split(in_the_way, self._update.entries)[1]

    def report(self, entries: Sequence[Entry]) -> list[Installed]:
        """`stale`, for a call that only looks."""
        stale = self.stale(entries)
        self._warn_of_preferred_weights(entries, stale)
        return stale

    def finish(self, entries: Sequence[Entry]) -> list[Installed]:
        """Delete the stale files if that was asked for, and else return them."""
        if self._receipt is None:
            return []
        stored = self._receipt.read()
        earlier = self._installed(stored)
        kept, stale = self._split(earlier, entries)
        self._warn_of_preferred_weights(entries, stale)
        if self._update.request.delete:
            self.delete(stale)
            stale = []
        files = kept.union(stale, self._brought(entries, earlier))
        with contextlib.suppress(OSError):  # A hit is served from a read-only folder, too.
            if stored is not None and not stored <= files:
                self._receipt.replace(files)
            elif files != stored:
                self._receipt.append(files - (stored or set()))
        return stale

    def delete(self, files: Iterable[Installed]) -> None:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._root}/{file.path}")
                logger.info("Deleted the stale file %s", printable(f"{self._root}/{file.path}"))
            folder = file.path
            with contextlib.suppress(OSError):  # The first folder that is not empty ends it.
                while folder := os.path.dirname(folder):
                    os.rmdir(f"{self._root}/{folder}")

    def _split(
        self, installed: set[Installed], entries: Sequence[Entry]
    ) -> tuple[set[Installed], list[Installed]]:
        """Of the files that are not among `entries`: those that may stay, and the stale ones."""
        brought = {entry.path for entry in entries}
        others = {file for file in installed if file.path not in brought}
        kept = self._update.not_stale(others)
        current = {(file.path, file.digest) for file in kept}
        old = [file for file in others if (file.path, file.digest) not in current]
        stale = {file.path: file for file in old if self._is_unchanged(file)}
        if stale:
            shared = (f for f in self._of_other_sources() if f.path in stale)
            for path in self._unchanged(shared) | self._aliases(stale, brought):
                del stale[path]
        return kept, [stale[path] for path in sorted(stale)]

    def _aliases(self, paths: Iterable[str], brought: set[str]) -> set[str]:
        """Where the file system ignores case, a renamed file is still there under its old name."""
        folded = {path.casefold(): path for path in brought}
        pairs = ((path, folded[path.casefold()]) for path in paths if path.casefold() in folded)
        return {old for old, new in pairs if self._is_same_file(old, new)}

    def _is_same_file(self, *paths: str) -> bool:
        one, other = (status_of(f"{self._root}/{path}") for path in paths)
        return one is not None and other is not None and os.path.samestat(one, other)

    def _installed(self, stored: set[Installed] | None) -> set[Installed]:
        """Without a receipt, the listings and records tell what an earlier release put there."""
        if stored is not None:
            return stored
        if repo := self._update.repo:
            listed = in_listings(f"{self._state}/{repo.folder}")
            return {file for file in listed if os.path.lexists(f"{self._root}/{file.path}")}
        base = self._update.source or ""
        return {
            Installed(record.path, record.size, None, record.content.version)
            for record in self._records.latest()
            if record.content.identity == identity_of(None, join(base, record.path))
        }

    def _of_other_sources(self) -> Iterable[Installed]:
        own = self._update.repo.folder if self._update.repo else None
        yield from in_receipts(self._state, but=self._receipt)
        yield from self._without_receipts(but=own)

    def _without_receipts(self, *, but: str | None = None) -> Iterable[Installed]:
        """The files of the repositories that have a listing in the folder and no receipt."""
        for name in names_in(self._state):
            source = "hf://" + name.removeprefix("models--").replace("--", "/")
            if name != but and not os.path.exists(Receipt(self._state, source).path):
                yield from in_listings(f"{self._state}/{name}")

    def _unchanged(self, files: Iterable[Installed]) -> set[str]:
        return {file.path for file in files if self._is_unchanged(file)}

    def _is_unchanged(self, file: Installed) -> bool:
        # The receipt is only a file in the folder, so it may not point outside it.
        status = None if path_fault(file.path) else self._regular_file(file.path)
        if status is None or file.size not in (None, status.st_size):
            return False
        record, request = self._records.of(file.path, status), self._update.request
        if file.digest is None:
            return record is not None
        if record is not None and not (request.delete or request.distrust):
            return record.content.identity == file.digest
        try:
            return matches(f"{self._root}/{file.path}", Digest.parse(*file.digest.split(":", 1)))
        except (ManifestError, PermissionError, TypeError):
            return False

    def _is_recorded(self, path: str) -> bool:
        status = self._regular_file(path)
        return status is not None and self._records.of(path, status) is not None

    def _regular_file(self, path: str) -> os.stat_result | None:
        """We make no links in a folder, so a link is the user's."""
        status = status_of(f"{self._root}/{path}", follow_symlinks=False)
        return status if status is not None and stat.S_ISREG(status.st_mode) else None


def _parents(path: str) -> list[str]:
    return [path[:at] for at, character in enumerate(path) if character == "/"]
