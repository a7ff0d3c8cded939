"""`aioresilient lock`."""

import sys
from functools import partial
from typing import Any

import click

from aioresilient._cli.options import Options, source_options
from aioresilient._cli.output import Output, output_options
from aioresilient.errors import DiskError

_EXAMPLES = """\b
Examples:
  aioresilient lock org/model --weights safetensors > model.lock.json
  aioresilient get --manifest model.lock.json --to ./model
"""


@click.command(epilog=_EXAMPLES, short_help="Print a manifest that pins a source's files.")
@source_options
@partial(output_options, events=False)
def lock(output: Output, /, **parsed: Any) -> None:
    """Print the manifest of one SOURCE: each file's size, digest and pinned URL, as JSON.

    'get --manifest' then fetches the same bytes, even after the branch has moved. The manifest
    holds no token and no signed URL.
    """
    from aioresilient._cli.invocation import prepare
    from aioresilient._progress.summary import count

    if sys.stdout is None:
        raise DiskError("standard output is closed; redirect it to the file for the manifest")
    invocation = prepare(Options(**parsed), output)
    if len(invocation.request.sources) > 1:
        raise click.UsageError("a manifest holds one source; run 'lock' once for each")
    [resolved] = invocation.run(invocation.engine.resolve)
    output.write(resolved.locked().to_json().encode())
    if unpinned := sum(entry.digest is None for entry in resolved.manifest.files):
        output.warn(
            f"no digest is known for {count(unpinned, 'file')}; "
            "to pin the bytes, give --checksums or --sha256"
        )
