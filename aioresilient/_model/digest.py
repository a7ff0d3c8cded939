"""Digests: what a file's bytes must hash to."""

import hashlib
import re
from dataclasses import dataclass
from typing import Protocol, Self

from aioresilient.errors import ManifestError

HEX_DIGITS = {"sha256": 64, "sha512": 128, "sha1": 40, "md5": 32, "git-sha1": 40, "git-sha256": 64}
_HEX = re.compile(r"[0-9a-f]+")
_MAX_BYTES_WITH_GIL = 2047
"""hashlib releases the GIL for a longer update."""
_SHORT_HASH_BYTES = 64 * 1024


class Hasher(Protocol):
    def update(self, data: bytes | bytearray | memoryview, /) -> None: ...
    def hexdigest(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Digest:
    """An algorithm and a lower-case hex value, which is checked and so is safe as a file name."""

    algorithm: str
    hex: str

    def __post_init__(self) -> None:
        digits = HEX_DIGITS.get(self.algorithm)
        if digits is None:
            known = ", ".join(HEX_DIGITS)
            raise ManifestError(f"{self.algorithm!r:.40} is not a known digest; use one of {known}")
        if len(self.hex) != digits or not _HEX.fullmatch(self.hex):
            raise ManifestError(
                f"{self.hex!r:.140} is not a {self.algorithm} digest, which has {digits} hex digits"
            )

    @classmethod
    def parse(cls, algorithm: str, text: str) -> Self:
        """Accept a digest as people paste it: in either case, with space or `sha256:` before it."""
        algorithm = algorithm.strip().lower()
        return cls(algorithm, text.strip().lower().removeprefix(f"{algorithm}:"))

    @property
    def needs_size(self) -> bool:
        """Git hashes a header that holds the size, and then the content."""
        return self.algorithm.startswith("git-")

    def hasher(self, size: int | None) -> Hasher:
        header = b"blob %d\0" % (size or 0) if self.needs_size else b""
        return hashlib.new(self.algorithm.removeprefix("git-"), header, usedforsecurity=False)

    def of(self, data: bytes | bytearray | memoryview) -> str:
        """The hex value of `data` by this algorithm."""
        hasher, view = self.hasher(len(data)), memoryview(data)
        # Getting the GIL back from a busy thread takes longer than a short hash does.
        step = _MAX_BYTES_WITH_GIL if len(data) <= _SHORT_HASH_BYTES else len(data)
        for start in range(0, len(data), step):
            hasher.update(view[start : start + step])
        return hasher.hexdigest()

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.hex}"
