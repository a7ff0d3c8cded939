"""What the driver and the nodes tell each other, and what carries it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any, Protocol

from aioresilient._cluster.chunks import Chunk
from aioresilient._model.entry import Entry
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.snapshot import Progress
from aioresilient.errors import TransferError


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class RoundSpec:
    """One round's work, the same for every node. It has no repr, since it holds the token."""

    settings: Settings
    request: Request
    """It is `partial` in a round that only describes files which cannot be read in parts."""
    offline: bool
    stall_timeout: float
    open_files: int
    """The most large files that a node works on at once."""
    id: str = ""
    first: bool = True
    chunks: Sequence[Chunk] = ()
    mirror: int | None = None
    """Which of a file's mirrors to read from, after all together gave wrong bytes."""
    fetch: bool = False
    """Fetch the files that are to be described."""


class NodeState(IntEnum):
    """It only ever rises. From `FOLLOWING` on, the node has nothing open."""

    STARTING = auto()
    EXCHANGING = auto()
    FOLLOWING = auto()
    """Another node writes to the same destination."""
    DONE = auto()
    CORRUPT = auto()
    """It got every chunk, and serves them until the round ends, but a digest did not match."""
    FAILED = auto()


@dataclass(slots=True, kw_only=True)
class NodeReport:
    state: NodeState = NodeState.STARTING
    held: int = 0
    wanted: int = 0
    """The chunks that it could take now."""
    path: str | None = None
    writer: str | None = None
    error: TransferError | None = None
    retryable: bool = False
    described: dict[int, Entry | None] = field(default_factory=dict)
    """The files that it holds, with their sizes. None for an optional one that is absent."""
    progress: Progress = field(default_factory=Progress)
    peer_bytes: int = 0
    warnings: Sequence[str] = ()
    """Since its last report."""

    @property
    def origin_bytes(self) -> int:
        return sum(self.progress.bytes_by_source.values())


class RemoteNode(Protocol):
    """A `Node` in another process. It can be sent to other nodes."""

    async def call(self, method: str, *arguments: object) -> Any:
        """Raises `UnavailableError` if the node has died, or its method has raised."""

    async def kill(self) -> None: ...


class Runtime(Protocol):
    """What runs the nodes, such as Ray."""

    addresses: Mapping[str, str]
    """By node id. The driver's node comes first: it is the likeliest to reach the source."""
    object_store: int
    """The least memory that any node has for chunks in flight, in bytes."""

    def start(
        self, spec: RoundSpec, nodes: Sequence[str]
    ) -> AbstractAsyncContextManager[Mapping[str, RemoteNode]]:
        """Make a `Node` on each of these, and kill them all on leaving."""
