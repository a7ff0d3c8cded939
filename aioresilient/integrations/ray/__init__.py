"""Prefetch onto every node of a Ray cluster, reading the origin once. Ray is imported on use."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Unpack

from aioresilient._api.call import Call, Reporter
from aioresilient._api.configure import make_settings
from aioresilient._api.ignored import warn_of_ignored_options
from aioresilient._api.options import ELSEWHERE, PrefetchOptions, check_names, prefetch_request
from aioresilient._cluster.progress import ClusterTracker
from aioresilient._cluster.result import ClusterResult, NodeResult, raise_for_failures
from aioresilient._cluster.transfer import STALL_TIMEOUT, transfer_to_cluster
from aioresilient._model.request import SourceLike, StrPath
from aioresilient._retry import checks
from aioresilient._tasks.loop import LoopTask
from aioresilient.integrations.ray._start import connect

__all__ = ["ClusterResult", "NodeResult", "prefetch_cluster", "prefetch_cluster_sync"]


class ClusterOptions(PrefetchOptions, total=False):
    address: str | None
    labels: Mapping[str, str] | None
    connections: int | None
    max_rate: float | str | None
    stall_timeout: float | timedelta
    check: bool


_ELSEWHERE = ELSEWHERE | {
    "endpoint": "set HF_ENDPOINT",
    "sha256": "give the digest in a manifest, or with checksums=",
    "buckets": "give each node its credentials in its environment",
    **dict.fromkeys(("retry", "transport"), "a cluster's nodes use the defaults"),
    "max_workers": "use connections=",
}
"""The advice of `prefetch` for these names is a `Client` or `fetch`, which fill no cluster."""


async def prefetch_cluster(
    source: SourceLike, to: StrPath | None = None, **options: Unpack[ClusterOptions]
) -> ClusterResult:
    """Put a verified copy of `source` on every live node. Each chunk leaves the origin once.

    It takes the options of `aioresilient.prefetch`, and these:

    Args:
        to: A folder on each node, where `{node_id}` stands for the node's Ray id, as it does in
            `cache_dir`. Without it, a Hub source goes into each node's Hugging Face cache.
        labels: Only nodes that have all of these Ray labels take part.
        address: The cluster to connect to, if this process is not connected yet. By default it is
            `RAY_ADDRESS`, or the one on this machine. No cluster is ever started.
        connections: The most that each node opens to the origin.
        max_rate: Bytes a second that all nodes together read from the origin.
        stall_timeout: Seconds after which a node or disk that does not answer is given up.
        check: False returns the result even if some nodes have failed.

    Raises:
        aioresilient.errors.TransferError: The source cannot be read; or some nodes have failed,
            which is raised once the others have finished, and names them.
        TimeoutError: `timeout` has passed.
    """
    return await _start(source, to, options).wait()


def prefetch_cluster_sync(
    source: SourceLike, to: StrPath | None = None, **options: Unpack[ClusterOptions]
) -> ClusterResult:
    """`prefetch_cluster`, for blocking code. It is safe inside a running loop."""
    return _start(source, to, options).block()


def _start(source: SourceLike, to: StrPath | None, options: ClusterOptions) -> Call[ClusterResult]:
    check_names(options, ClusterOptions, _ELSEWHERE)
    address, labels = options.pop("address", None), options.pop("labels", None) or {}
    stall_timeout = checks.as_seconds("stall_timeout", options.pop("stall_timeout", STALL_TIMEOUT))
    check = options.pop("check", True)
    settings = make_settings(
        connections=options.pop("connections", None), max_rate=options.pop("max_rate", None)
    )
    checks.check_number("stall_timeout", stall_timeout, least=1)
    if not isinstance(labels, Mapping) or not all(isinstance(v, str) for v in labels.values()):
        raise TypeError('labels must map names to text, as in {"ray.io/accelerator-type": "H100"}.')
    if isinstance(source, list | tuple):
        raise TypeError("prefetch_cluster takes one source; call it once for each.")
    request = prefetch_request(source, to, options)
    warn_of_ignored_options(request, settings, "get")
    tracker = ClusterTracker()
    reporter = Reporter(options.get("progress"), tracker)

    async def run() -> ClusterResult:
        find_nodes = partial(connect, address, labels)
        result = await transfer_to_cluster(find_nodes, request, settings, tracker, stall_timeout)
        if check:
            raise_for_failures(result)
        return result

    return Call(LoopTask(run), tracker, reporter)
