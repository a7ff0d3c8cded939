"""Recognizing the usual mistakes in a source, so that a message names the real cause."""

import logging
import os
import re

from aioresilient._model.location import HttpLocation, Location, RepoLocation
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import printable, quoted
from aioresilient._model.urls import file_name, is_local, redact
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import ManifestError, NotFoundError, TransferError

_MANIFEST_START = re.compile(rb'"(?:format_version|base|files)"\s*:')
_MAX_PARSED = 1 << 20
_logger = logging.getLogger("aioresilient")
_GLOB = re.compile(r"[*?]")
_USE_MANIFEST = "to fetch the files that it lists, use --manifest (in Python, Manifest.from_json)"


def _has_lock_name(url: str) -> bool:
    return file_name(url).lower().endswith(".lock.json")


def _is_manifest(path: str) -> bool:
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            data = file.read(4096)
            if not _MANIFEST_START.search(data.replace(b"\0", b"")):  # UTF-16 has the zeros.
                return False
            data += file.read(_MAX_PARSED)
        return b'"format_version"' in data[:100] if len(data) > _MAX_PARSED else _parses(data)
    except OSError:
        return False


async def warn_if_manifest(url: str) -> None:
    """`url` is one file, which is about to be copied. Only a local one is judged by its content."""
    if await disk_threads.run(_is_manifest, url) if is_local(url) else _has_lock_name(url):
        _logger.warning("%s is a manifest, and is copied as a file; %s", redact(url), _USE_MANIFEST)


def _parses(data: bytes) -> bool:
    try:
        return bool(Manifest.from_json(data).files)
    except ManifestError:
        return False


def explain(
    error: TransferError, text: str, location: Location, cwd: str | None
) -> TransferError | None:
    """A better error, if any, for a source that could not be listed. With `cwd`, it looks there."""
    is_name = isinstance(location, RepoLocation)
    if is_name and cwd is not None and os.path.exists(path := os.path.join(cwd, text)):
        kind = "folder" if os.path.isdir(path) else "file"
        advice = f"for the local {kind}, write ./{text}"
        if _is_manifest(path):
            advice = f"the local file is a manifest, so {_USE_MANIFEST}"
        # Advice on tokens would mislead. For a repository that does exist, it stands.
        cause = str(error).partition(", or is private")[0]
        return type(error)(f"{cause}; {printable(advice)}")
    if not isinstance(error, NotFoundError):
        return None
    if isinstance(location, RepoLocation) and _has_lock_name(text) and not location.path:
        return NotFoundError(
            f"there is no file or repository {quoted(text)}; check the path, and {_USE_MANIFEST}"
        )
    if not isinstance(location, HttpLocation) and (glob := _GLOB.search(name := redact(text))):
        folder = name[: name.rfind("/", 0, glob.start()) + 1]
        pattern = name.removeprefix(folder)
        if isinstance(location, RepoLocation):  # Its patterns match from the repository's root.
            folder, pattern = name.removesuffix(location.path), location.path
        return NotFoundError(
            f"{quoted(name)} does not exist, and a source is not a pattern; "
            f"give {quoted(folder)} with --include {quoted(pattern)} (in Python, include=)"
        )
    return None
