"""Comparing bytes that are read again with those that came first, without keeping them all."""

import zlib

OVERLAP = 256
"""Bytes that are read again after a cut, where nothing else could show that the file changed."""


class OverlapCheck:
    """For a file that is written in order."""

    def __init__(self) -> None:
        self._tail = b""
        self._end = 0
        self._first = _PrefixChecksum()
        self._again = _PrefixChecksum()

    def note(self, data: memoryview, offset: int) -> None:
        self._tail = (self._tail + data[-OVERLAP:])[-OVERLAP:]
        self._end = offset + len(data)
        self._first.extend(data, offset)

    def agrees(self, data: memoryview, offset: int) -> bool:
        """A reply from byte 0 is compared in full, and any other as far as the last bytes go."""
        if self._first.length:
            self._again = self._again if offset else _PrefixChecksum()
            self._again.extend(data, offset)
            if self._again.length == self._first.length and self._again.crc != self._first.crc:
                return False
        shift = self._end - len(self._tail) - offset
        again, before = data[max(0, shift) :], self._tail[max(0, -shift) :]
        return again[: len(before)] == before[: len(again)]


class _PrefixChecksum:
    length = crc = 0

    def extend(self, data: memoryview, offset: int) -> None:
        if offset == self.length:
            self.length, self.crc = offset + len(data), zlib.crc32(data, self.crc)
