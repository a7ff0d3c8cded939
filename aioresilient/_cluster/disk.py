"""Reading back what a node holds. These calls block."""

import contextlib
import mmap
from collections.abc import Sequence
from io import BufferedReader

from aioresilient._cluster.chunks import Chunk, length, split
from aioresilient._model.paths import printable
from aioresilient._progress.log import describe
from aioresilient.errors import DiskError


def read_chunk(chunk: Chunk, sources: Sequence[memoryview | Sequence[str]]) -> memoryview:
    """Each piece is in memory, or in a file at one of some paths. With no path, it is zeros."""
    # Unlike a bytearray, this is not cleared first, which would hold the GIL.
    data = memoryview(mmap.mmap(-1, length(chunk), flags=mmap.MAP_PRIVATE))
    for (piece, part), source in zip(split(chunk, data), sources, strict=True):
        if isinstance(source, memoryview):
            part[:] = source
        elif source:
            with open_first(source) as file:
                file.seek(piece.start)
                if file.readinto(part) < len(part):
                    raise OSError(f"{file.name} has shrunk")
    return data


def open_first(paths: Sequence[str]) -> BufferedReader:
    """A file only moves forward through its locations, so one on its way is found, too."""
    for path in paths[:-1]:
        with contextlib.suppress(FileNotFoundError):
            return open(path, "rb")
    return open(paths[-1], "rb")


def unreadable(folder: str, error: OSError) -> DiskError:
    return DiskError(f"cannot read from {printable(folder)} ({describe(error)}); check its mount")
