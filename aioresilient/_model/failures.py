"""Failures that the engine retries. A caller sees them only in `on` and in retry events."""


class TransientError(ConnectionError):
    """A failure that is likely to pass."""

    def __init__(
        self, message: str, *, retry_after: float | None = None, pushback: bool = False
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """Seconds that the server asked us to wait."""
        self.pushback = pushback
        """The server is overloaded or limits us, so fewer connections would help."""


class SourceChangedError(Exception):
    """The file has changed since it was listed or first read."""
