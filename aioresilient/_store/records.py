"""What the files of a plain folder were when they were published, so that they need no hashing.

One JSON array a line, appended by any process: format, path, size, modification time in
nanoseconds, identity and version. The last line for a path counts, while the file's size and time
still agree with it. A line that is lost or torn costs a hash or a fetch, and nothing else.

A line is parsed only when it is needed, so that one file costs the same in a folder of any size.
"""

import contextlib
import json
import os
import re
import threading
from typing import NamedTuple

from aioresilient._store.files import append_line, status_of, write_atomically
from aioresilient._store.layout import ContentId

FILE_NAME = "records"
_FORMAT = 1
_KEY = re.compile(rb'\n\[1, "[^"\\\n]*(?:\\.[^"\\\n]*)*", ')
"""The start of a line, up to the end of its path."""
_SEARCHES_BEFORE_INDEX = 16
_COMPACT_FROM = 64 * 1024


class Record(NamedTuple):
    path: str
    size: int
    modified: int
    content: ContentId
    recent: bool
    """It was written after this call began."""


class Records:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, FILE_NAME)
        self._lock = threading.Lock()
        self._at_start = self._status()
        self._inode: int | None = None
        self._data = bytearray(b"\n")
        self._searches = 0
        self._index: dict[bytes, int] = {}
        self._indexed = 0
        self._doubled = False

    def of(self, path: str, status: os.stat_result) -> Record | None:
        """The record of the file that `status` describes."""
        key = f"\n[{_FORMAT}, {json.dumps(path)}, ".encode()
        with self._lock:
            record = self._find(key)
            if not _describes(record, status) and self._read_more():
                record = self._find(key)
        return record if _describes(record, status) else None

    def latest(self) -> list[Record]:
        """The last record of every path."""
        with self._lock:
            self._read_more()
            self._extend_index()
            return list(filter(None, map(self._parse, self._index.values())))

    def add(self, path: str, status: os.stat_result, content: ContentId) -> None:
        line = _line(path, status.st_size, status.st_mtime_ns, content)
        with contextlib.suppress(PermissionError):  # Another user made it, under a strict umask.
            size = append_line(self.path, line)
            crossed_power_of_two = size.bit_length() > (size - len(line) - 1).bit_length()
            self._doubled |= size >= _COMPACT_FROM and crossed_power_of_two

    def compact(self) -> None:
        """Drop superseded lines. It reads them all, so it runs only when the file has doubled."""
        if self._doubled:
            self._doubled = False
            data = b"".join(_line(*record[:4]) for record in self.latest())
            if 2 * len(data) < len(self._data):
                write_atomically(self.path, data, sync=False)

    def _status(self) -> os.stat_result | None:
        with contextlib.suppress(PermissionError):
            return status_of(self.path)
        return None

    def _read_more(self) -> bool:
        status = self._status()
        if status is None:
            return False
        if status.st_ino != self._inode or status.st_size < len(self._data) - 1:
            self._inode, self._data = status.st_ino, bytearray(b"\n")
            self._index, self._indexed = {}, 0
        if status.st_size < len(self._data):
            return False
        with contextlib.suppress(FileNotFoundError, PermissionError), open(self.path, "rb") as file:
            file.seek(len(self._data) - 1)
            self._data += file.read()
        return True

    def _find(self, key: bytes) -> Record | None:
        self._searches += 1
        if self._searches <= _SEARCHES_BEFORE_INDEX:
            return self._parse(self._data.rfind(key))
        self._extend_index()
        return self._parse(self._index.get(key, -1))

    def _extend_index(self) -> None:
        end = self._data.rfind(b"\n")  # What follows may still be on its way.
        for match in _KEY.finditer(self._data, self._indexed, end):
            self._index[bytes(match[0])] = match.start()
        self._indexed = end

    def _parse(self, start: int) -> Record | None:
        """`start` is the offset of the newline before a line, or -1."""
        if start < 0 or (end := self._data.find(b"\n", start + 1)) < 0:
            return None
        try:
            fields = json.loads(self._data[start:end])
        except (ValueError, RecursionError):
            return None
        match fields:
            case [1, str(path), int(size), int(modified), str(identity), str() | None as version]:
                old = self._at_start
                recent = old is None or (old.st_ino == self._inode and start >= old.st_size)
                return Record(path, size, modified, ContentId(identity, version), recent)
        return None


def _describes(record: Record | None, status: os.stat_result) -> bool:
    return record is not None and record[1:3] == (status.st_size, status.st_mtime_ns)


def _line(path: str, size: int, modified: int, content: ContentId) -> bytes:
    fields = [_FORMAT, path, size, modified, content.identity, content.version]
    return json.dumps(fields).encode() + b"\n"
