"""Which nodes of a cluster talk to each other.

The nodes stand in a few rings, each in another random order, and a node's neighbours are those
next to it in any ring. Such a graph is an expander: a chunk crosses a thousand nodes in about five
hops. A ring closes over a node that leaves, so the rest stay connected, no node ever has more than
`CHANNELS` neighbours, and a change concerns only the nodes beside it.
"""

import hashlib
from bisect import bisect_left, insort

from aioresilient._cluster.chunks import CHANNELS


class Mesh:
    def __init__(self) -> None:
        self._rings: list[list[tuple[bytes, str]]] = [[] for _ in range(CHANNELS // 2)]

    def add(self, node: str) -> None:
        for number, ring in enumerate(self._rings):
            insort(ring, _position(number, node))

    def remove(self, node: str) -> None:
        for number, ring in enumerate(self._rings):
            del ring[bisect_left(ring, _position(number, node))]

    def neighbours(self, node: str) -> list[str]:
        """One for each channel, so with repeats in a small cluster. Empty for a node that is alone.

        No two nodes have the same neighbour in the same channel.
        """
        found = []
        for number, ring in enumerate(self._rings):
            if len(ring) > 1:
                at = bisect_left(ring, _position(number, node))
                found += [ring[at - 1][1], ring[(at + 1) % len(ring)][1]]
        return found


def _position(ring: int, node: str) -> tuple[bytes, str]:
    return hashlib.blake2b(f"{ring} {node}".encode(), digest_size=8).digest(), node
