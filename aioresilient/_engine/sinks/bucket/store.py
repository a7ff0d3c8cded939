"""What an upload needs of a bucket. Every method is retried, and raises a `TransferError`."""

import contextlib
import hashlib
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from aioresilient._model.failures import DestinationError
from aioresilient._model.uploaded import Label, MultipartRecord, Scope
from aioresilient._progress.counters import Counters
from aioresilient.errors import TransferError

MiB = 1 << 20
LARGEST_FILE = 5 << 40
MOST_PARTS = 10_000
SMALLEST_PART = 5 * MiB
_PART_OF_UNKNOWN_SIZE = 32 * MiB


def part_size(size: int | None) -> int:
    """All parts of a file but the last have it, as R2 demands. A resume depends on this rule."""
    if size is None:
        return _PART_OF_UNKNOWN_SIZE
    return max(SMALLEST_PART, -(-size // (MOST_PARTS * MiB)) * MiB)


def multipart_etag(md5s: Sequence[bytes]) -> str:
    """What S3 gives an object of these parts, unless it encrypts with KMS."""
    return f"{hashlib.md5(b''.join(md5s), usedforsecurity=False).hexdigest()}-{len(md5s)}"


def record_key(scope: Scope, token: str) -> str:
    return f"{scope.state}uploads/{token}.json"


def token_in(key: str) -> str:
    return key.rpartition("/")[2].removesuffix(".json")


class ObjectInfo(NamedTuple):
    size: int
    etag: str
    """Without quotes."""
    metadata: str | None = None
    """Ours. A listing has none."""


@dataclass(slots=True)
class Payload:
    """The bytes of one request: a small file, a part of a large one, or our own state."""

    size: int
    md5: bytes
    chunks: Callable[[], AsyncGenerator[memoryview, None]]
    """Reads them, anew for each try."""
    counters: Counters | None = None
    _counted: int = 0

    @classmethod
    def of(
        cls,
        blocks: Sequence[bytes | bytearray],
        counters: Counters | None = None,
        md5: bytes | None = None,
    ) -> Self:
        async def chunks() -> AsyncGenerator[memoryview, None]:
            for block in blocks:
                yield memoryview(block)

        md5 = md5 or hashlib.md5(b"".join(blocks), usedforsecurity=False).digest()
        return cls(sum(map(len, blocks)), md5, chunks, counters)

    def note_progress(self, reached: int, moved: int = 0) -> None:
        """The bucket has its first `reached` bytes, for which `moved` more have been sent."""
        if counters := self.counters:
            done = counters.done + max(0, reached - self._counted)
            counters.done = min(done, counters.size or done)
            counters.moved += moved
            self._counted = max(self._counted, reached)


@dataclass(frozen=True, slots=True)
class LargeFile:
    """What a multipart upload is for."""

    scope: Scope
    path: str
    label: Label
    part_size: int
    records: dict[str, MultipartRecord]
    """Of the scope's open uploads, by token. An upload keeps its own entry current."""
    completed: list[str]
    """Tokens, whose records are left to be deleted."""

    @property
    def key(self) -> str:
        return self.scope.root + self.path


class Upload(Protocol):
    """One large file. Nothing shows under its key before `complete`."""

    async def run(self) -> None:
        """To be run in a task beside the others. It ends with `complete` at the latest."""

    async def send(self, number: int, payload: Payload) -> None:
        """Store a part, unless the bucket has it. Numbers start at 1."""

    async def complete(self) -> str:
        """Returns the object's ETag."""

    async def abort(self, *, keep: bool) -> None:
        """As `Sink.abort`. It is brief and does not fail, whatever the bucket does."""


class ObjectStore(Protocol):
    url: str
    """`scheme://bucket`."""
    resumes_parts: bool
    large_files_at_once: int

    async def list(self, prefix: str) -> dict[str, ObjectInfo]: ...

    async def head(self, key: str) -> ObjectInfo | None: ...

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, payload: Payload, metadata: str = "") -> str:
        """Returns the object's ETag."""

    async def delete(self, key: str) -> None: ...

    def upload(self, file: LargeFile) -> Upload: ...

    async def discard(self, scope: Scope, token: str, record: MultipartRecord) -> None:
        """Abort a multipart upload of ours, and delete its record."""

    async def aclose(self) -> None: ...


class BucketFailedError(DestinationError):
    """Its requests have had their retries, so the file is not started again."""

    most_attempts = 1


@contextlib.contextmanager
def as_destination_failure() -> Iterator[None]:
    """So that no mirror of the source is blamed for it."""
    try:
        yield
    except TransferError as error:
        raise BucketFailedError(str(error), error) from error.__cause__
