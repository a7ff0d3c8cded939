"""Failures that the engine retries. Callers see them only in their policy's `on` and its events.

All are `ConnectionError`s, so that a policy which retries network failures retries these too. The
class says how much is repeated:

    TransientError            one request
    RestartError
        ContentError          one file, since its bytes cannot be right
        MirrorsFailedError    one file, now with the full timeout for each mirror
        DestinationError      one file, or one step on the disk
        StaleListingError     the whole call, from its listing
        FilesVanishedError    the whole call
        WorkerDiedError       the whole call, in a new process
"""

from aioresilient.errors import IntegrityError, NotFoundError, TransferError


class TransientError(ConnectionError):
    """A request has failed in a way that is likely to pass."""

    def __init__(
        self, message: str, *, retry_after: float | None = None, pushback: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """Seconds that the server asked us to wait."""
        self.pushback = pushback
        """The server is overloaded or limits us, so fewer connections would help."""


class RestartError(ConnectionError):
    """Repeating one request would not help, but starting again may."""

    most_attempts: int | None = None
    """A limit besides the policy's, for what a transfer's progress would otherwise let go on."""
    _advice = "run again once it has settled"

    def __init__(self, message: str, final: TransferError | None = None) -> None:
        super().__init__(message)
        self.final = final or IntegrityError(f"{message}; {self._advice}")
        """What the caller gets if there is no further attempt."""


class ContentError(RestartError):
    """A mirror's bytes are not those that are wanted."""

    _advice = "nothing was published, so check the source and any proxy"


class SourceChangedError(ContentError):
    """The file has changed since it was listed or first read."""

    _advice = RestartError._advice


class SizeMismatchError(ContentError):
    """A mirror holds a file of another size."""


class DigestMismatchError(ContentError):
    """The bytes do not hash to the file's digest."""


class MirrorsFailedError(RestartError):
    """No mirror has delivered the file before its turn was over."""


class DestinationError(RestartError):
    """The destination has failed in a way that may pass."""


class PartialFileLostError(DestinationError):
    """A file of ours was cleaned away, or taken over by another process."""

    most_attempts = 5


class ClaimConflictError(Exception):
    """Another process began the file at the same moment, which the locks did not prevent."""


class StaleListingError(RestartError):
    """A file is no longer the version that its source listed."""

    most_attempts = 3

    def in_manifest(self) -> IntegrityError:
        """What the caller gets where the listing is a manifest, which cannot be read again."""
        return IntegrityError(f"{self}, so the manifest is out of date; make it again")


class FilesVanishedError(RestartError):
    """Files were removed from the destination before the call could end."""

    most_attempts = 3


class MissingRevisionError(NotFoundError):
    """The one refusal for which no cached copy stands in. Callers get a plain `NotFoundError`."""


class WorkerDiedError(RestartError):
    """The worker process that ran the call was killed, or has frozen."""

    most_attempts = 5
