"""`aioresilient get --ray`."""

from functools import partial

import click

from aioresilient._cli.invocation import Invocation
from aioresilient._cli.running import run, totals_of
from aioresilient._cluster.progress import ClusterTracker
from aioresilient._cluster.result import raise_for_failures
from aioresilient._cluster.transfer import transfer_to_cluster
from aioresilient._progress.summary import count, size
from aioresilient.integrations.ray._start import connect


def download_everywhere(invocation: Invocation, address: str, labels: tuple[str, ...]) -> None:
    """Print each distinct path once, so that `$(aioresilient get ...)` works here too."""
    if len(invocation.request.sources) > 1:
        raise click.UsageError("--ray takes one source; run the command once for each")
    if not all("=" in label for label in labels):
        raise click.UsageError("--ray-label takes NAME=VALUE, such as ray.io/accelerator-type=H100")
    wanted = dict(label.partition("=")[::2] for label in labels)
    output, tracker = invocation.output, ClusterTracker()
    output.totals = totals = totals_of(tracker)
    start = partial(transfer_to_cluster, partial(connect, address, wanted), invocation.request)
    try:
        result = run(lambda _: start(invocation.engine.settings, tracker), output, tracker=tracker)
    except ModuleNotFoundError as error:
        raise click.UsageError(str(error)) from None
    for node in result.nodes.values() if output.json else ():
        output.event(
            "node",
            node_id=node.node_id,
            address=node.address,
            path=node.path and str(node.path),
            error=node.error and str(node.error),
        )
    raise_for_failures(result)
    for path in dict.fromkeys(node.path for node in result.nodes.values() if node.path):
        output.path(path / (invocation.file or ""))
    output.totals = None  # They are part of this summary.
    output.summary(
        f"{count(len(result.nodes), 'node')} read {size(result.origin_bytes)} from the source "
        f"and {size(result.peer_bytes)} from each other.",
        status=0,
        **totals(),
        nodes=len(result.nodes),
        origin_bytes=result.origin_bytes,
        peer_bytes=result.peer_bytes,
    )
