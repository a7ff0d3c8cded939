"""`aioresilient lock`."""

import contextlib
import os
import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from aioresilient._cli.help import GroupedCommand
from aioresilient._cli.options import Options, source_options
from aioresilient._cli.output import Output, output_options
from aioresilient.errors import DiskError

if TYPE_CHECKING:
    from aioresilient._cli.invocation import Invocation
    from aioresilient._model.manifest import Manifest

_EXAMPLES = """\b
Examples:
  aioresilient lock org/model --weights safetensors > model.lock.json
  aioresilient get --manifest model.lock.json --to ./model
  aioresilient lock s3://bucket/model --hash > own.lock.json
  aioresilient lock --check model.lock.json
"""


@click.command(
    cls=GroupedCommand, epilog=_EXAMPLES, short_help="Print a manifest that pins a source's files."
)
@source_options
@click.option("--hash", is_flag=True, help="Read the files, and record their SHA-256.")
@click.option(
    "--check",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Fail if SOURCE has moved since this lock was made.",
)
@partial(output_options, events=False)
def lock(output: Output, /, *, check: str | None, **parsed: Any) -> None:
    """Print the manifest of one SOURCE: each file's size, digest and pinned URL, as JSON.

    'get --manifest' then fetches the same bytes, even after the branch has moved. The manifest
    holds no token and no signed URL. With --check, SOURCE is by default the one that FILE names.
    """
    from aioresilient._cli.running import capture_log
    from aioresilient._progress.summary import count

    if check is not None:
        _check(check, Options(**parsed), output)
        return
    if sys.stdout is None:
        raise DiskError("standard output is closed; redirect it to the file for the manifest")
    invocation = _prepare(Options(**parsed), output)
    [resolved] = invocation.run(invocation.engine.resolve)
    manifest = _without_standard_output(resolved.locked())
    with capture_log(verbose=False) as records:
        output.write(manifest.to_json().encode())
    for _, message in records:
        output.warn(message)
    if resolved.single and resolved.manifest.files[0].urls[0].endswith("/"):
        output.warn("a web folder cannot be listed, so this pins its page; add --checksums")
    if unpinned := sum(entry.digest is None for entry in manifest.files):
        output.warn(
            f"no digest is known for {count(unpinned, 'file')}; to pin the bytes, add --hash"
        )


def _prepare(options: Options, output: Output) -> "Invocation":
    from aioresilient._cli.invocation import prepare

    invocation = prepare(options, output)
    if len(invocation.request.sources) > 1:
        raise click.UsageError("a manifest holds one source; run 'lock' once for each")
    return invocation


def _without_standard_output(manifest: "Manifest") -> "Manifest":
    """For `lock . > own.lock`, the shell has made that file before the folder is listed."""
    from aioresilient._model.manifest import Manifest

    files = (e for e in manifest.files if e.size or not _is_same_file(e.urls[0], 1))
    return Manifest(files, name=manifest.name, source=manifest.source, ref=manifest.ref)


def _is_same_file(path: str, other: str | int) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(path, other)
    return False


def _is_lock_file(word: str) -> bool:
    return word.endswith((".lock", ".lock.json")) and os.path.isfile(word)


def _check(path: str, options: Options, output: Output) -> None:
    from aioresilient._cli.documents import read_document
    from aioresilient._model.changes import source_of
    from aioresilient._model.manifest import Manifest

    lock = Manifest.from_json(read_document("--check", path))
    if any(map(_is_lock_file, options.words)):  # As the shell leaves `--check *.lock`.
        raise click.UsageError("--check takes one lock file; run the command once for each")
    if not (options.words or options.manifests):
        options = replace(options, words=(source_of(lock, options.revision),))
    invocation = _prepare(options, output)
    changes = invocation.run(partial(invocation.engine.check, lock=lock))
    changes = replace(
        changes,
        files={
            name: change
            for name, change in changes.files.items()
            if not _is_same_file(f"{changes.name}/{name}", path)  # A folder may hold its lock.
        },
    )
    for name, change in sorted(changes.files.items()):
        output.result(f"{change:<7}  {name}", "file")
    changes.raise_if_any()
    output.summary(f"{changes.name} is as it was locked.")
