"""A source, once it is known what it holds."""

from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.pin import Pin
from aioresilient._model.record import record
from aioresilient.errors import NotFoundError


@record
class Resolved:
    manifest: Manifest
    pin: Pin | None = None
    """For a source on the Hub."""
    single: bool = False
    """The source names one file."""
    link: bool = False
    """It is a download link of the Hub, which lands in `to` as any other URL does."""
    listed: tuple[Entry, ...] = ()
    """All the files of a source that is not on the Hub, before some were chosen."""
    ref: str | None = None
    """The revision of a repository that was asked for, now or when its lock file was made."""

    @property
    def all_paths(self) -> set[str]:
        """Of the files that are known to be in the source, chosen or not."""
        return set(self.pin.files) if self.pin else {entry.path for entry in self.listed}

    def locked(self) -> Manifest:
        """The manifest, to be used later or elsewhere."""
        if self.pin is not None and self.pin.unlisted:
            raise NotFoundError(
                f"{self.pin.source.repo} was cached without its listing, so its files are unknown; "
                "run again where the Hub can list it"
            )
        return self.manifest if self.ref is None else replace(self.manifest, ref=self.ref)
