"""What a call returns."""

from dataclasses import dataclass
from pathlib import Path

from aioresilient.errors import TransferError

_NAMED = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeResult:
    """How it went on one node. It has either a `path` or an `error`."""

    node_id: str
    address: str
    path: Path | None = None
    """Where the files are, on that node."""
    error: TransferError | None = None
    origin_bytes: int = 0
    peer_bytes: int = 0


@dataclass(frozen=True, slots=True)
class ClusterResult:
    nodes: dict[str, NodeResult]
    """By Ray's node id."""

    @property
    def origin_bytes(self) -> int:
        """What all nodes together read from the source."""
        return sum(node.origin_bytes for node in self.nodes.values())

    @property
    def peer_bytes(self) -> int:
        """What all nodes together received from each other."""
        return sum(node.peer_bytes for node in self.nodes.values())


def raise_for_failures(result: ClusterResult) -> None:
    """One error, of the first failure's class, that names the nodes which have no copy."""
    failed = [node for node in result.nodes.values() if node.error is not None]
    if not failed:
        return
    names = [f"{node.node_id} at {node.address}" for node in failed[:_NAMED]]
    more = f" and {len(failed) - _NAMED:,} more" if len(failed) > _NAMED else ""
    error = failed[0].error
    assert error is not None
    raise type(error)(
        f"{len(failed):,} of {len(result.nodes):,} nodes failed ({', '.join(names)}{more})"
        f"{', the first' if len(failed) > 1 else ''} because {error}"
    ) from error
