"""The journal beside a partial file: who owns it, and which of its bytes are written.

Each line is a CRC-32 in hex, a space and a JSON object. The first is the header. Every later line
is a whole checkpoint, and the last valid one counts, so a torn write costs one checkpoint.
`docs/formats.md` has the fields.
"""

import json
import zlib
from dataclasses import asdict
from typing import Any

from aioresilient._model.record import record

FORMAT = 1
MAX_BYTES = 4 << 20
"""More than any journal of ours, which is cut back to its header long before."""


@record(kw_only=True)
class Header:
    identity: str
    """What the bytes are: their digest, or else a hash of their URL."""
    host: str
    pid: int
    kernel: str
    """The boot id. Only under one kernel is a free lock sure to mean a dead owner."""
    locked: bool
    """The owner holds a lock on the journal, and saw that it excludes others."""


@record(kw_only=True)
class Checkpoint:
    size: int | None = None
    version: str | None = None
    ranges: tuple[tuple[int, int], ...] = ()
    released: bool = False
    """The owner has closed the file, and will not write again."""

    @property
    def total(self) -> int:
        return sum(end - start for start, end in self.ranges)


def header_line(header: Header) -> bytes:
    return _line({"format": FORMAT, **asdict(header)})


def checkpoint_line(checkpoint: Checkpoint) -> bytes:
    return _line({name: getattr(checkpoint, name) for name in Checkpoint.__annotations__})


def _line(fields: dict[str, Any]) -> bytes:
    text = json.dumps(fields, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def parse_journal(data: bytes) -> tuple[Header, Checkpoint] | None:
    """The header and the last valid checkpoint. None if its header is torn or of another format."""
    first, *rest = data.split(b"\n")
    match _fields(first):
        case {
            "format": 1,
            "identity": str(identity),
            "host": str(host),
            "pid": int(pid),
            "kernel": str(kernel),
            "locked": bool(locked),
        }:
            header = Header(identity=identity, host=host, pid=pid, kernel=kernel, locked=locked)
            return header, next(filter(None, map(_checkpoint, reversed(rest))), Checkpoint())
    return None


def _checkpoint(line: bytes) -> Checkpoint | None:
    match _fields(line):
        case {
            "size": int() | None as size,
            "version": str() | None as version,
            "ranges": list(ranges),
            "released": bool(released),
        } if _are_spans(ranges, size):
            spans = tuple((start, end) for start, end in ranges)
            return Checkpoint(size=size, version=version, ranges=spans, released=released)
    return None


def _are_spans(ranges: list[Any], size: int | None) -> bool:
    reached = 0
    for span in ranges:
        match span:
            case [int(start), int(end)] if reached <= start < end:
                reached = end
            case _:
                return False
    return reached <= (reached if size is None else size) < 1 << 63


def _fields(line: bytes) -> object:
    crc, _, text = line.partition(b" ")
    if crc != b"%08x" % zlib.crc32(text):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
