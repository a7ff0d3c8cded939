"""What one call brings to a folder, and what it may do to the files that are there."""

from aioresilient._model.entry import Entry
from aioresilient._model.location import locked_to
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.select import matcher
from aioresilient._model.tree import entries_of, is_below
from aioresilient._model.urls import without_secrets
from aioresilient._store.receipts import Installed


class Update:
    def __init__(
        self,
        request: Request,
        entries: tuple[Entry, ...],
        resolved: Resolved | None = None,
        *,
        commit: str | None = None,
    ) -> None:
        """`resolved` is None for a single file, which leaves no other files behind.

        `commit` is that of a single file, for a later version to reuse its ranges.
        """
        self.request = request
        self.entries = entries
        self.repo = locked_to(resolved.manifest.source) if resolved else None
        """The repository at its commit, whether it was named directly or by a lock file."""
        self.source = self._source_name(resolved.manifest) if resolved else None
        """A name that all versions of the source share. A manifest may have none."""
        self.receipt_name = f"file:{entries[0].path}" if commit else self.source
        self.may_overwrite = request.to is not None
        """A call that names no destination has no permission to replace the user's files."""
        self.is_anonymous = self.source is None and not request.content_disposition
        """It is one file, or a manifest without a name, and no server chooses a file's name."""
        self.names_the_file = self.is_anonymous and resolved is None
        self._resolved = resolved
        self._commit = self.repo.revision if self.repo else commit

    def _source_name(self, manifest: Manifest) -> str | None:
        if self.repo is not None:
            return f"hf://{self.repo.url_path}"
        return without_secrets(manifest.source).rstrip("/") if manifest.source else manifest.name

    def installed(self, entry: Entry) -> Installed:
        return Installed.of(entry, self._commit)

    def not_stale(self, files: set[Installed]) -> set[Installed]:
        """Of the files that earlier calls brought and this one does not, those that may stay."""
        if not files or (left_out := self._left_out()) is None:
            return files
        assert self._resolved is not None
        request, repo, pin = self.request, self.repo, self._resolved.pin
        paths = self._resolved.all_paths
        excluded, included = matcher(request.exclude, paths), matcher(request.include, paths)
        known = list(pin.parts) if pin and pin.parts else [repo.path if repo else ""]

        def may_stay(file: Installed) -> bool:
            if excluded(file.path) or not any(is_below(file.path, path) for path in known):
                return True
            if repo is not None and file.version == repo.revision:  # A lock may list only a part.
                return True
            if (entry := left_out.get(file.path)) is None:
                return False
            if request.include and not included(file.path):
                return True
            # Weights in another format. A loader may prefer them, so they must be current.
            current = self.installed(entry)
            return file.digest == current.digest if file.digest else file == current

        return set(filter(may_stay, files))

    def lacks(self, path: str) -> bool:
        """Whether a path that is not chosen is not in the source either, as far as is known."""
        return path not in (self._left_out() or ())

    def _left_out(self) -> dict[str, Entry] | None:
        """The source's files that are not chosen. None if they are unknown."""
        assert self._resolved is not None
        pin = self._resolved.pin
        if pin is not None and pin.unlisted:
            return None
        listed = entries_of(pin.files, "") if pin else self._resolved.listed
        chosen = {entry.path for entry in self.entries}
        return {entry.path: entry for entry in listed if entry.path not in chosen}
