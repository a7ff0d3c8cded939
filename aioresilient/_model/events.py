"""What a call reports to its listeners. Like its request, each event is plain data.

Bytes arrive too often for an event each, so listeners sample them, as `Progress` snapshots.
"""

from aioresilient._model.entry import Entry
from aioresilient._model.record import record
from aioresilient._model.resolved import Resolved


@record
class SourcesResolved:
    """With these, another process can go on with the call, and need not list anything."""

    sources: tuple[Resolved, ...]


@record
class FilesListed:
    """These are the call's files. It comes again if the sources are listed again."""

    entries: tuple[Entry, ...]


@record
class FileFinished:
    """A file needs no more work: it was there already, has arrived, or is optional and absent."""

    entry: Entry
    size: int


@record
class FilesPublished:
    """These files are whole, and under their final names."""

    paths: tuple[str, ...]


@record
class FileFailed:
    """With `keep_going`: a file, or a source that could not be listed, is given up."""

    name: str
    error: str
    """The name of its class."""
    message: str


Event = SourcesResolved | FilesListed | FileFinished | FilesPublished | FileFailed
