"""Reading the manifests and checksum lists that options name, from files and from pipes."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace

import click

from aioresilient._model.limits import MAX_MANIFEST_BYTES
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import path_fault, quoted
from aioresilient.errors import ManifestError

STANDARD_INPUT = "-"


def read_manifests(paths: Sequence[str]) -> tuple[Manifest, ...]:
    """Each of several needs a folder, so one without a name takes its file's."""
    unique = list(dict.fromkeys(paths))
    if len(unique) == 1:
        return (Manifest.from_json(read_document("--manifest", unique[0])),)
    manifests = []
    for path in unique:
        try:
            manifest = Manifest.from_json(read_document("--manifest", path))
        except ManifestError as error:
            raise ManifestError(f"{quoted(path)}: {error}") from None
        stem = os.path.basename(path).removesuffix(".json").removesuffix(".lock")
        if manifest.name is None and os.path.isfile(path) and not path_fault(stem):
            manifest = replace(manifest, name=stem)
        manifests.append(manifest)
    return tuple(manifests)


def read_document(flag: str, path: str) -> bytes:
    """The content of a file, a pipe or standard input, cut just past the size limit."""
    if "://" in path:  # The error below would repeat the URL, with any token in it.
        raise click.UsageError(f"{flag} takes a file; download it first, or pipe it to '-'")
    try:
        if path != STANDARD_INPUT:
            with open(os.path.expanduser(path), "rb") as file:
                return file.read(MAX_MANIFEST_BYTES + 1)
        if sys.stdin is None or sys.stdin.isatty():
            state = "closed" if sys.stdin is None else "a terminal"
            raise click.UsageError(
                f"'{flag} -' reads standard input, which is {state}; pipe into it, or name a file"
            )
        return sys.stdin.buffer.read(MAX_MANIFEST_BYTES + 1)
    except OSError as error:
        raise click.UsageError(
            f"{flag} cannot read {quoted(path)} ({error.strerror}); check the path"
        ) from None
