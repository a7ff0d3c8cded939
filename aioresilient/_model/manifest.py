"""The public, immutable list of files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from aioresilient._model.entry import Entry
from aioresilient._model.paths import check_path, check_paths, printable, quoted
from aioresilient._model.urls import check_url, redact
from aioresilient.errors import ManifestError

_MAX_SIZE = (1 << 63) - 1
_ROWS_SHOWN = 25


@dataclass(frozen=True, init=False, repr=False)
class Manifest:
    """Files to fetch: their paths, the URLs to read them from and, if known, sizes and digests.

    `Client.resolve` makes one from a source, and `from_json` reads one that was saved or written
    by hand. It is checked when it is made, so a manifest that exists is safe to download.
    """

    files: tuple[Entry, ...]
    name: str | None
    """The name of its folder, when it is fetched beside other sources."""
    source: str | None
    """Where it came from, for people to read."""
    ref: str | None = field(default=None, compare=False)
    """For a repository on the Hub: the branch, tag or commit that it was locked from, if known."""

    def __init__(
        self,
        files: Iterable[Entry],
        *,
        name: str | None = None,
        source: str | None = None,
        ref: str | None = None,
    ) -> None:
        entries = tuple(files)
        _check_entries(entries)
        if name is not None:
            check_path(name, "the manifest's name")
            if "/" in name:
                raise ManifestError(f"the manifest's name {quoted(name)} must not hold a '/'")
        if ref is not None:
            check_path(ref, "the manifest's ref")
        object.__setattr__(self, "files", entries)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "source", source)
        object.__setattr__(self, "ref", ref)

    @property
    def size(self) -> int:
        """The total of the sizes that are known, in bytes."""
        return sum(entry.size or 0 for entry in self.files)

    @classmethod
    def from_json(cls, data: bytes | str) -> Self:
        """Read the content of a manifest file. A `ManifestError` names the line or the field."""
        from aioresilient._model.manifest_json import read_manifest

        if not isinstance(data, bytes | bytearray | str):
            raise TypeError(
                f"from_json takes JSON as text or bytes, not {type(data).__name__}; "
                "pass path.read_bytes() for a file, or json.dumps(fields) for a dict."
            )
        files, name, source, ref = read_manifest(data)
        return cls(files, name=name, source=source, ref=ref)

    def to_json(self) -> str:
        """Versioned JSON with one file a line, and no password, token or signature in any URL."""
        from aioresilient._model.manifest_json import write_manifest

        return write_manifest(self.files, self.name, self.source, self.ref)

    def __repr__(self) -> str:
        return f"<Manifest {self._summary()}>"

    def _summary(self) -> str:
        title = printable(redact(self.source or self.name or ""))
        count = f"{len(self.files):,} file{'' if len(self.files) == 1 else 's'}"
        bound = "at least " if any(entry.size is None for entry in self.files) else ""
        return f"{title}{': ' if title else ''}{count}, {bound}{self.size:,} bytes"

    def _repr_html_(self) -> str:
        from html import escape

        rows = [
            f'<tr><td style="text-align:left">{escape(printable(entry.path))}</td>'
            f"<td>{'' if entry.size is None else format(entry.size, ',')}</td>"
            f"<td><code>{entry.digest or ''!s:.24}</code></td></tr>"
            for entry in self.files[:_ROWS_SHOWN]
        ]
        if more := len(self.files) - len(rows):
            rows.append(f'<tr><td colspan="3">and {more:,} more</td></tr>')
        # Jupyter would otherwise typeset what stands between two dollar signs in a file's name.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self._summary())}</p>'
            '<table style="margin-left:0"><thead><tr><th style="text-align:left">Path</th>'
            "<th>Bytes</th><th>Digest</th></tr></thead>"
            f"<tbody>{''.join(rows)}</tbody></table></div>"
        )


def _check_entries(entries: tuple[Entry, ...]) -> None:
    if not all(isinstance(entry, Entry) for entry in entries):
        raise TypeError("Manifest takes the files of other manifests; use Manifest.from_json")
    check_paths(entry.path for entry in entries)
    checked_folders: set[str] = set()
    for entry in entries:
        try:
            _check_entry(entry, checked_folders)
        except ManifestError as error:
            raise ManifestError(f"the file {quoted(entry.path)} is refused: {error}") from None


def _check_entry(entry: Entry, checked_folders: set[str]) -> None:
    if entry.size is None:
        if entry.digest is not None and entry.digest.needs_size:
            raise ManifestError(f"a {entry.digest.algorithm} digest needs a size beside it")
    elif type(entry.size) is not int or not 0 <= entry.size <= _MAX_SIZE:
        raise ManifestError("its size must be a whole number of bytes, from 0 to 2**63 - 1")
    if not entry.urls or not isinstance(entry.urls, tuple):
        raise ManifestError("it needs at least one URL or path to be read from")
    for url in entry.urls:
        # Most files share a folder, and so a scheme and a host, with one that was checked.
        folder, _, name = url.rpartition("/")
        if folder not in checked_folders or not name.isprintable():
            check_url(url)
            if folder[-1:] not in ("", "/"):
                checked_folders.add(folder)
