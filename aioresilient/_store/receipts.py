"""Receipts: which files each source has put into a folder.

A source has one file of JSON lines, each with some files of one revision. Calls append to it, so
that concurrent ones lose nothing. `docs/formats.md` has the fields.
"""

import contextlib
import glob
import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from aioresilient._model.entry import Entry
from aioresilient._model.tree import entries_of, tree_from_json
from aioresilient._store.files import append_line, read_if_present, write_atomically
from aioresilient._store.layout import short_hash

_SUFFIX = ".receipt"


class Installed(NamedTuple):
    """A file that a source put into the folder, or was about to."""

    path: str
    size: int | None
    digest: str | None
    version: str | None
    """The source's commit, or else the file's validator."""

    @classmethod
    def of(cls, entry: Entry, commit: str | None) -> Self:
        digest = str(entry.digest) if entry.digest else None
        return cls(entry.path, entry.size, digest, commit or entry.version)


class Receipt:
    def __init__(self, state: str, source: str) -> None:
        self.path = f"{state}/{short_hash(source)}{_SUFFIX}"
        self._source = source

    def read(self) -> set[Installed] | None:
        """None if there is no receipt."""
        data = read_if_present(self.path)
        return set(_parse(data)) if data else None

    def append(self, files: Iterable[Installed]) -> None:
        append_line(self.path, self._line(files))

    def replace(self, files: Iterable[Installed]) -> None:
        write_atomically(self.path, self._line(files), sync=False)

    def _line(self, files: Iterable[Installed]) -> bytes:
        fields = {"format": 1, "source": self._source, "files": list(files)}
        return json.dumps(fields).encode() + b"\n"


def in_receipts(state: str, *, but: Receipt | None = None) -> Iterator[Installed]:
    for path in glob.glob(f"{glob.escape(state)}/*{_SUFFIX}"):
        if but is None or path != but.path:
            yield from _parse(read_if_present(path))


def in_listings(repo_state: str) -> Iterator[Installed]:
    """What the stored listings of a repository tell, in a folder that has no receipt for it."""
    for path in glob.glob(f"{glob.escape(repo_state)}/trees/*.json"):
        commit = os.path.basename(path).removesuffix(".json")
        for entry in entries_of(tree_from_json(read_if_present(path)) or {}, ""):
            yield Installed.of(entry, commit)


def _parse(data: bytes) -> Iterator[Installed]:
    for line in filter(None, data.split(b"\n")):
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"format": 1, "files": list(files)}:
                    yield from (Installed(*fields) for fields in files if _is_valid(fields))


def _is_valid(fields: object) -> bool:
    match fields:
        case [str(), int() | None, str() | None, str() | None]:
            return True
    return False
