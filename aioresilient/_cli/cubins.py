"""`aioresilient cubins`."""

import click

from aioresilient._cli.options import limit_options
from aioresilient._cli.output import Output, output_options

_EXAMPLES = """\b
Examples:
  aioresilient cubins
  FLASHINFER_CUBIN_DIR=/opt/cubins aioresilient cubins --include '*/fmha/*'
"""


@click.command(epilog=_EXAMPLES, short_help="Fill FlashInfer's kernel cache.")
@click.option("--include", multiple=True, metavar="GLOB", help="Only files that match. Repeatable.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="No files that match. Repeatable.")
@limit_options
@output_options
def cubins(
    output: Output,
    /,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    connections: int | None,
    max_rate: float | None,
) -> None:
    """Fetch the kernels and headers that the installed FlashInfer pins, and print their folder.

    It needs no GPU. FLASHINFER_CUBIN_DIR and FLASHINFER_CUBINS_REPOSITORY hold as they do for
    FlashInfer. Files that are there already are checked, and nothing is deleted.
    """
    from aioresilient._cli.running import run
    from aioresilient.integrations.flashinfer._prefetch import Prefetch

    prefetch = Prefetch(include, exclude, connections=connections, max_rate=max_rate)
    output.path(run(prefetch.run, output, summary=True))
