"""One file of a manifest."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from aioresilient._model.digest import Digest

SMALL = 256 * 1024
"""A file up to this size is gathered in memory, and has no journal."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """A file: where it belongs, where to read it, and what is known of its bytes."""

    path: str
    """Relative to the destination, with `/` between the parts."""
    urls: tuple[str, ...]
    """Its mirrors, in order: `http(s)://`, `s3://`, `gs://` or `az://` URLs, or local paths."""
    size: int | None = None
    digest: Digest | None = None
    version: str | None = None
    """The validator, such as an ETag, that the first URL gave when it was listed."""
    optional: bool = False
    """Its absence is a warning, not an error."""
    split: bool = True
    """False asks for one stream from start to end."""

    def also_at(self, urls: Iterable[str]) -> Self:
        return replace(self, urls=tuple(dict.fromkeys((*self.urls, *urls))))
