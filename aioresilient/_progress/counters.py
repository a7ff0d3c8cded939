"""The running counts of one file, which the I/O loop raises and any thread may read."""

import time


class Counters:
    """Callers that share a transfer read the same ones."""

    __slots__ = (
        "_until",
        "_why",
        "copied",
        "done",
        "fetched",
        "moved",
        "resumable",
        "retries",
        "size",
    )

    def __init__(self, size: int | None = None) -> None:
        self.size = size
        self.done = 0
        """The most that the file has ever held, so that starting again does not lower it."""
        self.moved = 0
        """Bytes that were transferred, those that came twice included."""
        self.fetched: dict[str, int] = {}
        """Those of them that a source or mirror gave, by its name."""
        self.copied = 0
        """Those of them that came from a local copy."""
        self.retries = 0
        self.resumable = True
        """False while a cancel would lose what has arrived."""
        self._why: str | None = None
        self._until = 0.0

    def credit(self, mirror: str | None, count: int) -> None:
        """Say where bytes that were moved came from: a source or mirror, or else a local copy."""
        if mirror is None:
            self.copied += count
        else:
            self.fetched[mirror] = self.fetched.get(mirror, 0) + count

    @property
    def new(self) -> int:
        """The part of `done` that this machine did not have before."""
        return min(self.moved - self.copied, self.done)

    def wait(self, why: str, seconds: float) -> None:
        self._why, self._until = why, time.monotonic() + seconds

    def wait_as(self, other: "Counters") -> None:
        self._why, self._until = other._why, other._until

    @property
    def waiting(self) -> str | None:
        return self._why if self._why is not None and time.monotonic() < self._until else None
