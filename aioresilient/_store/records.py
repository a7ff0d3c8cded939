"""What the files of a plain folder were when they were published, so that they need no hashing.

One JSON array a line, appended by any process: format, path, size, modification time in
nanoseconds, identity and version. The last line for a path counts, while the file's size and time
still agree with it. A line that is lost or torn costs a hash or a fetch, and nothing else.
"""

import contextlib
import json
import os
import threading
from typing import NamedTuple

from aioresilient._store.files import open_in_folder, status_of, write_atomically
from aioresilient._store.layout import ContentId

FILE_NAME = "records"
_FORMAT = 1


class Record(NamedTuple):
    size: int
    modified: int
    content: ContentId
    recent: bool = False
    """It was written after we first looked."""


class Records:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, FILE_NAME)
        self._records: dict[str, Record] = {}
        self._reading = threading.Lock()
        self._inode: int | None = None
        self._read_up_to = 0
        self._lines = 0
        self._looked = False

    def of(self, path: str, status: os.stat_result) -> Record | None:
        """The record of the file that `status` describes."""
        stamp = (status.st_size, status.st_mtime_ns)
        if path not in self._records or self._records[path][:2] != stamp:
            self.catch_up()
        record = self._records.get(path)
        return record if record is not None and record[:2] == stamp else None

    def catch_up(self) -> None:
        with self._reading, contextlib.suppress(FileNotFoundError, PermissionError):
            recent, self._looked = self._looked, True
            status = status_of(self.path)
            if status is None:
                return
            if status.st_ino != self._inode or status.st_size < self._read_up_to:
                self._inode, self._read_up_to, self._lines = status.st_ino, 0, 0
            if status.st_size > self._read_up_to:
                self._read_on(recent)

    def _read_on(self, recent: bool) -> None:
        with open(self.path, "rb") as file:
            file.seek(self._read_up_to)
            for line in file:
                if line.endswith(b"\n"):
                    self._read_up_to += len(line)
                if line.endswith(b"]\n"):
                    self._lines += 1
                    with contextlib.suppress(ValueError, RecursionError):
                        self._take(json.loads(line), recent)

    def _take(self, fields: object, recent: bool) -> None:
        match fields:
            case [1, str(path), int(size), int(modified), str(identity), str() | None as version]:
                record = Record(size, modified, ContentId(identity, version), recent)
                if self._records.get(path, ())[:3] != record[:3]:
                    self._records[path] = record

    def add(self, path: str, status: os.stat_result, content: ContentId) -> None:
        line = _line(path, Record(status.st_size, status.st_mtime_ns, content))
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with contextlib.suppress(PermissionError):  # A teammate made it, under a strict umask.
            descriptor = open_in_folder(self.path, flags)
            try:
                os.write(descriptor, b"\n" + line)  # The line before may be torn.
            finally:
                os.close(descriptor)

    def compact(self) -> None:
        if self._lines > 2 * len(self._records) + 100:
            self.catch_up()
            lines = (_line(path, record) for path, record in list(self._records.items()))
            write_atomically(self.path, b"".join(lines), sync=False)


def _line(path: str, record: Record) -> bytes:
    content = record.content
    fields = [_FORMAT, path, record.size, record.modified, content.identity, content.version]
    return json.dumps(fields).encode() + b"\n"
