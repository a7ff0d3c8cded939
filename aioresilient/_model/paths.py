"""Which relative paths are safe to create under a destination."""

import re
from collections.abc import Iterable, Sequence

from aioresilient._model.limits import MAX_FILES, MAX_NAME_BYTES, MAX_PATH_BYTES, MAX_PATH_DEPTH
from aioresilient.errors import ManifestError

STATE_FOLDER = ".aioresilient"
"""Holds our partial files and records in a destination, so no listed file may land in it."""

_SHORT = 2 * MAX_PATH_DEPTH
"""A path of so few characters is within the limits of length and depth."""
# Controls, line separators, marks that reorder text, and lone surrogates.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
# With one slash too, which is what `Path` leaves of two. A single letter is a Windows drive.
# It also takes scp's `user@host:/path`.
_URL_START = re.compile(r"\s*((?:\w+::|[\w.-]+@)*[A-Za-z][A-Za-z0-9+.-]+):/")


def printable(text: str) -> str:
    """`text` with escapes for the characters that would control a terminal or break a line."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def quoted(text: str, limit: int = 200) -> str:
    """Untrusted text for a message: printable, in quotes, and of bounded length."""
    return f"'{printable(text[:limit])}{'...' if len(text) > limit else ''}'"


def quoted_list(paths: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(paths) - limit:,} more files" if len(paths) > limit else ""
    return ", ".join(map(quoted, paths[:limit])) + more


def url_refusal(path: str) -> str | None:
    """Why a URL cannot stand for a local path. None if `path` is not one."""
    if match := _URL_START.match(path):  # The rest may hold a password or a signature.
        return f"{match[1]}://... is a URL, but only a local path works here; give a local path"
    return None


def check_paths(paths: Iterable[str]) -> None:
    """Refuse paths that could not all be files inside one folder."""
    files: set[str] = set()
    folders: set[str] = set()
    for path in paths:
        if path in files:
            raise ManifestError(f"the path {quoted(path)} is listed twice; keep one")
        files.add(path)
        if len(files) > MAX_FILES:
            raise ManifestError(f"more than {MAX_FILES:,} files are listed; choose a sub-folder")
        folder, slash, name = path.rpartition("/")
        # A short path in a folder that was checked needs only its last part checked.
        if (slash and folder not in folders) or len(path) > _SHORT or _name_problem(name):
            check_path(path)
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    if clashes := files & folders:
        raise ManifestError(
            f"the path {quoted(min(clashes))} is listed as both a file and a folder; rename one"
        )


def check_path(path: str, what: str = "the path") -> None:
    """Refuse a path that does not name something inside a folder."""
    if problem := path_fault(path):
        raise ManifestError(f"{what} {quoted(path)} cannot be used: {problem}")


def path_fault(path: str) -> str | None:
    """What is wrong with `path`, if anything."""
    if not path:
        return "it is empty"
    if path.startswith("/"):
        return "it must be relative, with no leading '/'"
    if len(path.encode("utf-8", "replace")) > MAX_PATH_BYTES:
        return f"it is longer than {MAX_PATH_BYTES} bytes"
    parts = path.split("/")
    if len(parts) > MAX_PATH_DEPTH:
        return f"it is more than {MAX_PATH_DEPTH} levels deep"
    return next(filter(None, map(_name_problem, parts)), None)


def _name_problem(name: str) -> str | None:
    if not name:
        return "it has a doubled or trailing '/'"
    if name[0] == ".":
        if name in (".", ".."):
            return f"it must not have '{name}' as a part"
        if name.casefold() == STATE_FOLDER:  # macOS ignores case.
            return f"the name '{STATE_FOLDER}' is reserved"
    if "\0" in name:
        return "it holds a NUL character"
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        return "it is not valid UTF-8"
    return f"a part of it is longer than {MAX_NAME_BYTES} bytes" if size > MAX_NAME_BYTES else None
