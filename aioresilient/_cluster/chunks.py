"""The units in which files travel between the nodes of a cluster.

A set of chunks is an `int` with one bit for each, which is cheap to send, merge and compare.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

CHANNELS = 8
"""The chunks that a node may be receiving at once, and so also sending."""

_SMALLEST, LARGEST = 4 << 20, 32 << 20
_ENOUGH_CHUNKS = 512  # The last chunk needs several hops to reach everyone: keep it a small share.
_FILES_IN_BATCH = 256


class Piece(NamedTuple):
    file: int
    start: int
    end: int


Chunk = tuple[Piece, ...]
"""A part of one large file, or a batch of whole small ones."""


def chunk_size(total: int, object_store: int) -> int:
    """A size at which all that a node sends and receives fits into a third of its store."""
    wanted = min(max(total // _ENOUGH_CHUNKS, _SMALLEST), LARGEST)
    return min(wanted, object_store // 3 // (2 * CHANNELS))


def cut(sizes: Mapping[int, int], limit: int) -> list[Chunk]:
    """Chunks of at most `limit` bytes. Small files come first: they are read first, too."""
    batches: list[list[Piece]] = []
    parts: list[Chunk] = []
    room = 0
    for file, size in sizes.items():
        if size > limit:
            parts += ((Piece(file, at, min(at + limit, size)),) for at in range(0, size, limit))
            continue
        if not batches or size > room or len(batches[-1]) == _FILES_IN_BATCH:
            batches.append([])
            room = limit
        batches[-1].append(Piece(file, 0, size))
        room -= size
    return [*map(tuple, batches), *parts]


def length(chunk: Iterable[Piece]) -> int:
    return sum(piece.end - piece.start for piece in chunk)


def split(chunk: Chunk, data: memoryview) -> list[tuple[Piece, memoryview]]:
    """Each piece, with its part of the chunk's bytes."""
    parts, at = [], 0
    for piece in chunk:
        parts.append((piece, data[at : (at := at + piece.end - piece.start)]))
    return parts


def bits(chunks: Iterable[int]) -> int:
    return sum(1 << chunk for chunk in set(chunks))


def lowest(chunks: int) -> int:
    return (chunks & -chunks).bit_length() - 1
