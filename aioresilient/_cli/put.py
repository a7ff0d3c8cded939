"""`aioresilient put`."""

from functools import partial
from typing import Any

import click

from aioresilient._cli.help import GroupedCommand
from aioresilient._cli.options import Options, limit_options, source_options
from aioresilient._cli.output import Output, output_options

_EXAMPLES = """\b
Examples:
  aioresilient put ./step-1000 s3://bucket/run/step-1000/
  aioresilient put org/model s3://bucket/model/ --weights safetensors
  aioresilient put ./data.tar s3://bucket/data/
  aioresilient put --manifest model.lock.json s3://bucket/model/
"""


@click.command(
    cls=GroupedCommand,
    epilog=_EXAMPLES,
    short_help="Upload a folder, file, repository or URL to a bucket.",
)
@source_options
@click.argument("destination")
@limit_options
@click.option("--delete", is_flag=True, help="Remove files that only an earlier upload listed.")
@click.option("--fresh", is_flag=True, help="Abort what earlier runs left unfinished.")
@output_options
def put(output: Output, /, *, destination: str, **typed: Any) -> None:
    """Upload SOURCE to DESTINATION, check it, and write its manifest. Run it again to resume.

    SOURCE is one of anything that 'get' takes. DESTINATION is s3://bucket/prefix/, or the same
    with gs:// or az://. Without the last slash, it is the key of a single file.
    """
    from aioresilient._cli.invocation import prepare

    options = Options(**typed)
    if not (options.words or options.manifests):
        raise click.UsageError("give SOURCE and DESTINATION, as in: put ./folder s3://bucket/name/")
    invocation = prepare(options, output)
    if len(invocation.request.sources) > 1:
        raise click.UsageError("put takes one source; name their folder, or run it once for each")
    upload = partial(invocation.engine.upload, url=destination)
    url = invocation.run(upload, summary=True).source or destination
    output.result(url, "result", path=url)


def clean_bucket(url: str, output: Output) -> None:
    """`aioresilient clean`, for a prefix."""
    from aioresilient._cli.running import run
    from aioresilient._engine.engine import Engine
    from aioresilient._model.request import Request
    from aioresilient._model.settings import Settings
    from aioresilient._progress.summary import count, size

    silent = Output()
    silent.quiet = True
    cleaned = run(partial(Engine(Settings()).clean_bucket, Request(sources=()), url=url), silent)
    if output.quiet and not output.json:
        return
    kept = f"; kept {cleaned.live:,} in use" if cleaned.live else ""
    output.result(
        f"Aborted {count(cleaned.files, 'upload')} and freed {size(cleaned.freed)} in {url}{kept}.",
        "cleaned",
        path=url,
        files=cleaned.files,
        bytes_freed=cleaned.freed,
        files_in_use=cleaned.live,
    )
