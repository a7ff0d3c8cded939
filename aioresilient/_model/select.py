"""Choosing files: by sub-path, by pattern and by the format of their weights."""

import fnmatch
import logging
import re
from collections.abc import Callable, Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.paths import quoted, quoted_list
from aioresilient.errors import NotFoundError

_NAMES_SHOWN = 8
_logger = logging.getLogger("aioresilient")


def select(
    entries: Sequence[Entry],
    *,
    path: str = "",
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    weights: str | None = None,
    what: str,
) -> tuple[Entry, ...]:
    """The entries that pass every test, in their order. `what` names the source in errors.

    Patterns are matched against whole paths, also when `path` names a folder. One that matches no
    file is logged as a warning.
    """
    chosen = _under_path(entries, path.strip("/"), what) if path.strip("/") else entries
    include, exclude = _as_list(include), _as_list(exclude)
    if include or exclude:
        chosen = _matching(chosen, include, exclude, what)
    if weights is not None:
        from aioresilient._model.weights import keep_format

        chosen = keep_format(chosen, weights, what)
    if include and (exclude or weights):
        named = {entry.path for entry in entries}.intersection(include)
        if dropped := sorted(named - {entry.path for entry in chosen}):
            _logger.warning(
                "%s of %s is named, but exclude or weights leaves it out",
                quoted_list(dropped),
                what,
            )
    return tuple(chosen)


def _as_list(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if patterns and isinstance(patterns, str) else patterns


def _under_path(entries: Sequence[Entry], path: str, what: str) -> list[Entry]:
    prefix = f"{path}/"
    chosen = [entry for entry in entries if entry.path == path or entry.path.startswith(prefix)]
    if not chosen:
        raise NotFoundError(
            f"{what} has no file or folder {quoted(path)}; {_describe_folder(entries, near=path)}"
        )
    return chosen


def _matching(
    entries: Sequence[Entry], include: Sequence[str], exclude: Sequence[str], what: str
) -> list[Entry]:
    paths = {entry.path for entry in entries}
    wanted, unwanted = matcher(include, paths), matcher(exclude, paths)
    included = [entry for entry in entries if wanted(entry.path)] if include else entries
    if not included:
        patterns = _joined([quoted(pattern) for pattern in include])
        raise NotFoundError(f"no file of {what} matches {patterns}; {_describe_folder(entries)}")
    chosen = [entry for entry in included if not unwanted(entry.path)]
    if not chosen:
        patterns = _joined([quoted(pattern) for pattern in exclude])
        raise NotFoundError(
            f"excluding {patterns} leaves no file of {what}; "
            f"without that there would be {_joined([quoted(entry.path) for entry in included])}"
        )
    _warn_of_unmatched("include", include, paths, what)
    _warn_of_unmatched("exclude", exclude, paths, what)
    return chosen


def _warn_of_unmatched(option: str, patterns: Sequence[str], paths: set[str], what: str) -> None:
    def matches(pattern: str) -> bool:
        return pattern in paths or any(map(matcher([pattern], paths), paths))

    for pattern in patterns:
        if not matches(pattern):
            meant = filter(matches, (f"{pattern}/", f"*/{pattern}", pattern.lstrip("./")))
            advice = next(
                (f"did you mean {quoted(other)}?" for other in meant if pattern), "check it"
            )
            _logger.warning(
                "the %s pattern %s matches no file of %s; %s", option, quoted(pattern), what, advice
            )


def path_filter(
    include: Sequence[str], exclude: Sequence[str], paths: set[str]
) -> Callable[[str], bool]:
    """Whether these patterns choose a path. `paths` is as in `matcher`."""
    included, excluded = matcher(include, paths), matcher(exclude, paths)
    return lambda path: (not include or included(path)) and not excluded(path)


def matcher(patterns: Sequence[str], paths: set[str]) -> Callable[[str], bool]:
    """Match as huggingface_hub does: `*` crosses `/`, `dir/` means `dir/*`, and `\\` means `/`.

    One of `paths`, such as `data[1].txt`, means that file and no other.
    """
    names = {pattern.replace("\\", "/") for pattern in patterns}
    globs = [f"{name}*" if name.endswith("/") else name for name in names - paths]
    regexes = [fnmatch.translate(glob) for glob in globs if re.search(r"[*?\[]", glob)]
    match = re.compile("|".join(regexes) or "(?!)").match

    def matches(path: str) -> bool:
        path = path.replace("\\", "/")
        return path in names or match(path) is not None

    return matches


def _describe_folder(entries: Sequence[Entry], near: str = "") -> str:
    """Say what is in the deepest folder that exists on the way to `near`."""
    folder = near[: near.rfind("/") + 1]
    while folder and not any(entry.path.startswith(folder) for entry in entries):
        folder = folder[: folder.rfind("/", 0, -1) + 1]
    inside = (entry.path[len(folder) :] for entry in entries if entry.path.startswith(folder))
    names = sorted({"".join(path.partition("/")[:2]) for path in inside})
    holder = quoted(folder) if folder else "it"
    return f"{holder} holds {_joined([quoted(name) for name in names]) or 'no files'}"


def _joined(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
