"""Xet's storage, from its public specification: chunks, xorbs and reconstructions, with no HTTP.

Two things differ, and a client that downloads sees neither. Hashes are SHA-256, not keyed BLAKE3.
A chunk ends after a certain pair of bytes, not by a rolling hash, which for random data gives the
same sizes: 8 to 128 KiB, with one chance in 65,536 at each byte between.
"""

import hashlib
import itertools
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

_SMALLEST, _LARGEST, _MARK = 8 << 10, 128 << 10, b"\x5a\xc3"
_HEADER = 8


class Chunk(NamedTuple):
    xorb: str
    index: int
    size: int

    def follows(self, other):
        return (self.xorb, self.index) == (other.xorb, other.index + 1)


def chunks_of(content):
    start = 0
    while start < len(content):
        mark = content.find(_MARK, start + _SMALLEST, start + _LARGEST)
        end = start + _LARGEST if mark < 0 else mark + len(_MARK)
        yield content[start:end]
        start = end


class XetStore:
    def __init__(self, xorb_size=64 << 20):
        self.xorb_size = xorb_size
        self.xorbs = {}  # Serialised, by hash.
        self._files = {}  # Their chunks and where each starts, by id.
        self._offsets = {}  # Where each chunk starts in its serialised xorb, and where that ends.
        self._chunks = {}

    def add(self, content):
        """Store the chunks that are new in xorbs of their own, and return the file's id."""
        hashes, new, size = [], {}, 0
        for data in chunks_of(content):
            hashes.append(key := hashlib.sha256(data).digest())
            if key not in self._chunks and key not in new:
                if size + len(data) > self.xorb_size:
                    self._pack(new)
                    new, size = {}, 0
                new[key] = data
                size += len(data)
        self._pack(new)
        file_id = hashlib.sha256(b"file" + b"".join(hashes)).hexdigest()
        chunks = [self._chunks[key] for key in hashes]
        self._files[file_id] = chunks, [0, *itertools.accumulate(chunk.size for chunk in chunks)]
        return file_id

    def _pack(self, chunks):
        xorb, parts, offsets = hashlib.sha256(b"".join(chunks)).hexdigest(), [], [0]
        for index, (key, data) in enumerate(chunks.items()):
            self._chunks[key] = Chunk(xorb, index, len(data))
            size = len(data).to_bytes(3, "little")
            parts += [b"\0", size, b"\0", size, data]  # Version 0, and scheme 0: not compressed.
            offsets.append(offsets[-1] + _HEADER + len(data))
        self.xorbs[xorb], self._offsets[xorb] = b"".join(parts), offsets

    def reconstruction(self, file_id, span, url_of, *, version=2, trim=True):
        """The reply for the bytes `span` of a file, or all for None. None if it is past the end.

        `url_of(xorb, first, last)` signs the URL of some of a xorb's bytes.
        """
        chunks, offsets = self._files[file_id]
        start, stop = span or (0, None)
        low = bisect_right(offsets, start) - 1
        high = min(bisect_left(offsets, stop or offsets[-1]), len(chunks))
        if low >= len(chunks):
            return None
        while not trim and low > 0 and chunks[low].follows(chunks[low - 1]):
            low -= 1
        while not trim and high < len(chunks) and chunks[high].follows(chunks[high - 1]):
            high += 1
        cuts = [
            low,
            *(n for n in range(low + 1, high) if not chunks[n].follows(chunks[n - 1])),
            high,
        ]
        terms = [
            {
                "hash": chunks[first].xorb,
                "unpacked_length": offsets[end] - offsets[first],
                "range": {"start": chunks[first].index, "end": chunks[end - 1].index + 1},
            }
            for first, end in itertools.pairwise(cuts)
        ]
        where = defaultdict(list)
        for xorb, first, end in sorted({(t["hash"], *t["range"].values()) for t in terms}):
            indices = {"start": first, "end": end}
            stored = {"start": self._offsets[xorb][first], "end": self._offsets[xorb][end] - 1}
            url = url_of(xorb, *stored.values())
            where[xorb].append(
                {"url": url, "ranges": [{"chunks": indices, "bytes": stored}]}
                if version == 2
                else {"url": url, "range": indices, "url_range": stored}
            )
        skipped = start - offsets[low]
        name = "xorbs" if version == 2 else "fetch_info"
        return {"offset_into_first_range": skipped, "terms": terms, name: where}
