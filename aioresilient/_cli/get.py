"""`aioresilient get`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from aioresilient._cli.help import GroupedCommand
from aioresilient._cli.options import (
    Options,
    byte_size,
    destination_options,
    limit_options,
    prefer_mirrors_option,
    source_options,
)
from aioresilient._cli.output import Output, output_options

if TYPE_CHECKING:
    from aioresilient._cli.invocation import Invocation

_EXAMPLES = """\b
Examples:
  aioresilient get org/model                  # into the Hugging Face cache
  aioresilient get org/model config.json tokenizer.json
  aioresilient get org/model --weights safetensors --to ./model
  aioresilient get datasets/org/name --include 'data/train-*' --dry-run
  aioresilient get https://example.com/big.tar --sha256 HEX
  aioresilient get s3://bucket/model --mirror /mnt/nfs/model --to ./model
  aioresilient get --manifest model.lock.json --to ./model
  aioresilient get --manifest model.lock.json --mirror s3://b/m --to-cache
  aioresilient get --input-file urls.txt --keep-going --to ./data
"""


@click.command(
    cls=GroupedCommand,
    epilog=_EXAMPLES,
    short_help="Download repositories, URLs, buckets or folders.",
)
@destination_options
@source_options
@click.option(
    "--input-file",
    "-i",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Take the sources from a file, one a line.",
)
@prefer_mirrors_option
@limit_options
@click.option(
    "--keep-going", is_flag=True, help="Fetch all that can be, and then name what failed."
)
@click.option(
    "--max-bytes", metavar="SIZE", callback=byte_size, help="Refuse more than this in all, as 20G."
)
@click.option("--dry-run", is_flag=True, help="List what would be fetched, and write nothing.")
@click.option("--fresh", is_flag=True, help="Drop what earlier runs left unfinished.")
@click.option("--force-download", is_flag=True, hidden=True)
@click.option("--resume-download", is_flag=True, hidden=True, expose_value=False)
@click.option("--local-dir-use-symlinks", hidden=True, expose_value=False)
@click.option(
    "--ray", metavar="ADDRESS", help="Fetch onto every node of this Ray cluster, or of 'auto'."
)
@click.option(
    "--ray-label", metavar="NAME=VALUE", multiple=True, help="Only onto nodes with this label."
)
@output_options
def get(
    output: Output, /, *, dry_run: bool, ray: str | None, ray_label: tuple[str, ...], **parsed: Any
) -> None:
    """Download each SOURCE, check it, and print where it is. Run it again to resume.

    A SOURCE is org/name on the Hugging Face Hub (file names may follow it), a URL (hf, https, s3,
    gs or az), or a path that starts with ./ or /.
    """
    from aioresilient._cli.invocation import prepare_download

    options = Options(**parsed)
    invocation = prepare_download(options, output)
    if ray is None:
        (_list if dry_run else _download)(invocation, output)
    else:
        from aioresilient._cli.cluster import download_everywhere

        download_everywhere(invocation, ray, ray_label)


def _download(invocation: "Invocation", output: Output) -> None:
    from aioresilient._cli.running import totals_of
    from aioresilient._progress.tracker import ProgressTracker

    tracker = ProgressTracker()
    output.totals = totals_of(tracker)
    paths = invocation.run(invocation.supervisor.download, summary=True, tracker=tracker)
    for path in paths:
        # The name starts at the repository's root, and the source may be a folder below that.
        named = (root / invocation.file for root in (path, *path.parents) if invocation.file)
        output.path(
            next((file for file in named if file.is_relative_to(path) and file.is_file()), path)
        )


def _list(invocation: "Invocation", output: Output) -> None:
    from aioresilient._cli.inventory import FileTotals, fits, show_files
    from aioresilient._progress.summary import count, size

    inventories = invocation.run(invocation.engine.inventory)
    show_files(inventories, output, ("present", "missing", "wrong", "stale"))
    wanted = FileTotals.of(inventories, "missing", "wrong")
    partial = sum(inventory.partial for inventory in inventories)
    wanted = replace(wanted, size=max(0, wanted.size - partial))
    present = FileTotals.of(inventories, "present")
    where = f" into {inventories[0].root}" if len(inventories) == 1 else ""
    stale = FileTotals.of(inventories, "stale").files
    action = "Would delete" if invocation.request.delete else "Add --delete to remove"
    output.summary(
        f"Would fetch {wanted}{where}; {present} there already"
        + (f", and {size(partial)} in partial files." if partial else ".")
        + (f" {action} {count(stale, 'stale file')}." if stale else ""),
        files_to_fetch=wanted.files,
        bytes_to_fetch=wanted.size,
        files_present=present.files,
        bytes_present=present.size,
        bytes_partial=partial,
        files_stale=stale,
        fits=fits(inventories, output),
    )
