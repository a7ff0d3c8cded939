"""What the driver and a node tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from aioresilient._cluster.chunks import Chunk, cut
from aioresilient._model.entry import Entry
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.settings import Settings
from aioresilient.errors import TransferError


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Order:
    """One round's work, the same for every node. It has no repr, since it holds the token."""

    name: str
    settings: Settings
    request: Request
    resolved: Resolved
    offline: bool
    stall_timeout: float
    chunk_size: int
    sizes: Mapping[int, int] = field(default_factory=dict)
    """The files to trade, by their place in the manifest."""
    alone: tuple[int, ...] = ()
    """Files to fetch as a single machine would, since they cannot be read in parts."""
    place: int | None = None
    """Which of a file's places to read from, after all together gave wrong bytes."""
    last: bool = False
    """With these files, the destination is whole."""
    afresh: bool = False
    """Drop the whole files that earlier calls staged."""

    def chunks(self) -> list[Chunk]:
        return cut(self.sizes, self.chunk_size)


class Phase(Enum):
    LOOKING = auto()
    WAITING = auto()
    """For another process that is fetching the same files there. Others need not wait for it."""
    TRADING = auto()
    FOLLOWING = auto()
    """Another node writes to the same destination."""
    DONE = auto()
    SPOILED = auto()
    """It has every chunk, and serves them until the round ends, but a digest did not match."""
    FAILED = auto()


@dataclass(slots=True, kw_only=True)
class Report:
    phase: Phase = Phase.LOOKING
    held: int = 0
    path: str | None = None
    writer: str | None = None
    """The node that it follows."""
    error: TransferError | None = None
    passing: bool = False
    """The failure is a hiccup of its storage, so another round may work."""
    measured: Mapping[int, Entry | None] = field(default_factory=dict)
    """The files that it fetched alone, now with size and digest. None for an absent one."""
    bytes_done: int = 0
    files_done: int = 0
    origin_bytes: int = 0
    peer_bytes: int = 0
    retries: int = 0
    waiting: str | None = None

    @property
    def idle(self) -> bool:
        """It has nothing open, and has left nothing to tidy."""
        return self.phase in (Phase.FOLLOWING, Phase.DONE, Phase.FAILED)
