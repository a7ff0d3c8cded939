"""`aioresilient ls`."""

import glob
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from aioresilient._cli.options import cache_dir_option
from aioresilient._cli.output import Output, output_options
from aioresilient._model.paths import url_refusal
from aioresilient._progress.summary import count, size
from aioresilient.errors import DiskError

if TYPE_CHECKING:
    from aioresilient._store.cache_contents import CacheContents, CachedRevision

_EXAMPLES = """\b
Examples:
  aioresilient ls
  aioresilient ls --cache-dir /mnt/models --json
"""
_HEADINGS = ("REPOSITORY", "COMMIT", "SIZE", "FILES", "LAST USED", "REFS")
_NUMBERS = (2, 3)


@click.command(epilog=_EXAMPLES, short_help="List what the Hugging Face cache holds.")
@cache_dir_option
@output_options
def ls(output: Output, /, *, cache_dir: str | None) -> None:
    """List the revisions and partial files in the Hugging Face cache.

    The least recently used revision comes first, as 'clean --max-size' would remove them.
    """
    path = local_folder(cache_dir, output)
    contents = contents_of(path, output)
    revisions = [revision_fields(contents, revision) for revision in contents.revisions]
    partials: list[dict[str, Any]] = [
        {"repo": repo.name, "path": each.path, "size": each.size, "in_use": each.in_use}
        for repo in contents.repos
        for each in repo.partials
    ]
    heading, *lines = _aligned([_HEADINGS, *map(_row, revisions), *map(_partial_row, partials)])
    if lines and not (output.json or output.quiet):
        output.result(heading, "")
    events = [*(("revision", each) for each in revisions), *(("partial", p) for p in partials)]
    for line, (event, fields) in zip(lines, events, strict=True):
        output.result(line, event, **fields)
    output.summary(
        f"{path} holds {size(contents.size)}: {count(len(revisions), 'revision')} "
        f"and {count(len(partials), 'partial file')}.",
        path=path,
        size=contents.size,
        repositories=len(contents.repos),
        revisions=len(revisions),
        partial_files=len(partials),
    )


def local_folder(named: str | None, output: Output) -> str:
    """The absolute path of the folder that was named, or else of the cache."""
    from aioresilient._sources import hub_env

    folder = hub_env.cache_dir() if named is None else named
    if refusal := url_refusal(folder):
        raise click.UsageError(refusal)
    path = os.path.abspath(os.path.expanduser(folder))
    if named and not os.path.exists(path):
        output.warn(f"{path} does not exist; check the name")
    return path


def contents_of(path: str, output: Output) -> "CacheContents":
    from aioresilient._store.cache_contents import read_cache

    try:
        contents = read_cache(path)
    except OSError as error:
        raise DiskError(
            f"cannot read {error.filename or path} ({error.strerror}); run this as a user who can"
        ) from None
    if not contents.repos and glob.glob(f"{glob.escape(path)}/hub/*s--*"):
        output.warn(f"{path} is an HF_HOME and not a cache; give {path}/hub")
    for failure in contents.unreadable:
        output.warn(
            f"cannot read {failure.filename} ({failure.strerror}), so its repository is left out"
        )
    return contents


def revision_fields(contents: "CacheContents", revision: "CachedRevision") -> dict[str, Any]:
    return {
        "repo": revision.repo,
        "commit": revision.commit,
        "refs": revision.refs,
        "path": revision.snapshot,
        "files": revision.files,
        "size": contents.size_of(revision.needs),
        "last_used": contents.last_use(revision),
    }


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{count(int(seconds // length), unit)} ago"
    return "just now"


def _row(fields: dict[str, Any]) -> tuple[str, ...]:
    numbers = size(fields["size"]), f"{fields['files']:,}"
    refs = " ".join(fields["refs"])
    return fields["repo"], fields["commit"][:12], *numbers, ago(fields["last_used"]), refs


def _partial_row(fields: dict[str, Any]) -> tuple[str, ...]:
    state = "downloading" if fields["in_use"] else "stopped"
    return fields["repo"], "partial file", size(fields["size"]), "1", state, ""


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[at]) if at in _NUMBERS else cell.ljust(widths[at])
            for at, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]
