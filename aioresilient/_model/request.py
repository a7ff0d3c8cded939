"""What one call asks for."""

import os
from collections.abc import Mapping
from dataclasses import field
from typing import Literal, get_args

from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import url_refusal
from aioresilient._model.record import record
from aioresilient._model.resolved import Resolved
from aioresilient.errors import DiskError, ManifestError

StrPath = str | os.PathLike[str]
SourceLike = StrPath | Manifest
SourceKind = Literal["hub", "http", "bucket", "local"]
SOURCE_KINDS: tuple[SourceKind, ...] = get_args(SourceKind)


def _current_folder() -> str:
    """Empty if it was removed, as a deployment does to a running service's."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


@record
class HeldFile:
    """A destination that another library manages, and has locked for the call."""

    path: str
    state: str
    """The folder for its partial files."""
    key: str
    """The start of their names. It has no dot."""


@record(kw_only=True)
class Request:
    """The sources and options of one call. It is made on the caller's thread."""

    sources: tuple[SourceLike, ...]
    to: StrPath | None = None
    side_by_side: bool = False
    """Each source goes into `to` under its own name, as when there are several."""
    to_cache: bool = False
    """Lock files of the Hub go into the Hugging Face cache, as their repositories would."""
    one_file: bool = False
    """The source must be one file, and `to` names it unless it is a folder, even on the Hub."""
    revision: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    weights: str | None = None
    mirrors: tuple[StrPath, ...] = ()
    default_mirrors: tuple[str, ...] = ()
    """The environment's, for a call that names none. They serve only files that have a digest."""
    prefer_mirrors: bool = False
    """A file's first URL is asked only for what its others cannot give."""
    checksums: StrPath | None = None
    """A checksum list, which names the files under the source."""
    piped: dict[str, bytes] = field(default_factory=dict, repr=False, compare=False)
    """What has been read from a pipe, by its path. A pipe cannot be read again."""
    sha256: str | None = None
    content_disposition: bool = False
    """The file of a URL takes the name that its server suggests."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For the origin of each source alone, or of each file's first URL in a manifest."""
    token: str | bool | None = field(default=None, repr=False)
    cache_dir: StrPath | None = None
    fresh: bool = False
    """Drop what earlier runs left unfinished."""
    resuming: bool = False
    """The call has been at its destinations before, so `fresh` keeps what is staged."""
    delete: bool = False
    """Remove the files that another version of the source left in the folder."""
    source_kinds: tuple[SourceKind, ...] = SOURCE_KINDS
    """Those that its client accepts."""
    max_bytes: int | None = None
    """For the total size of the files."""
    keep_going: bool = False
    """A file or source that fails stops no other, and the call raises at its end."""
    hash: bool = False
    """In resolving, read the files that have no strong digest, and give them their SHA-256."""
    must_list: bool = False
    """No stored copy may stand in for a Hub that does not answer."""
    timeout: float | None = None
    distrust: bool = False
    """Hash the files that are there already, instead of trusting names and records."""
    lock_beside: bool = False
    """Lock `<file>.lock`, as other programs that fill the same folder do, and never delete it."""
    held: HeldFile | None = None
    """Where the one file of `resolved` goes, in place of `to`."""
    resolved: tuple[Resolved, ...] | None = field(default=None, repr=False)
    """The sources, if another process has resolved them."""
    finished: frozenset[tuple[str, ...]] = field(default=frozenset(), repr=False)
    """The URLs of the files without a digest that another process has finished for this call."""
    partial: bool = False
    """`resolved` is only a part of the call, so another process makes the destination whole."""
    cwd: str = field(default_factory=_current_folder)
    """What relative paths start from, even if the caller changes folder meanwhile."""

    @property
    def all_mirrors(self) -> tuple[StrPath, ...]:
        return self.mirrors or self.default_mirrors

    def timed_out(self) -> TimeoutError:
        return TimeoutError(
            f"the timeout of {self.timeout:g} s has passed; run again, which resumes"
        )

    def absolute(self, path: StrPath) -> str:
        if refusal := url_refusal(os.fspath(path)):
            raise ManifestError(refusal)
        joined = os.path.join(self.cwd, os.path.expanduser(path))
        if not os.path.isabs(joined):
            raise DiskError("the current folder no longer exists; change folder, or use full paths")
        # The parent of a link is that of its target, which `normpath` does not know.
        above, parent, below = f"{joined}/".rpartition("/../")
        if parent:
            joined = os.path.join(os.path.realpath(above + parent), below.lstrip("/"))
        return os.path.normpath(joined)
