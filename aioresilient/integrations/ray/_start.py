"""The way in for the functions and for the command line. Only here is Ray first imported."""

import importlib
from collections.abc import Mapping

from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._tasks.pools import disk_threads
from aioresilient.integrations.ray._progress import ClusterTracker
from aioresilient.integrations.ray._result import ClusterResult

STALL_TIMEOUT = 60.0


async def run_on_cluster(
    request: Request,
    tracker: ClusterTracker,
    settings: Settings,
    *,
    address: str | None,
    labels: Mapping[str, str],
    stall_timeout: float = STALL_TIMEOUT,
) -> ClusterResult:
    # That takes most of a second, which other transfers on the I/O loop should not feel.
    await disk_threads.run(_import_ray)
    from aioresilient.integrations.ray._cluster import prefetch_everywhere

    return await prefetch_everywhere(
        request,
        tracker,
        settings=settings,
        address=address,
        labels=labels,
        stall_timeout=stall_timeout,
    )


def _import_ray() -> None:
    try:
        for name in ("ray", "numpy"):
            importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed; run `pip install 'aioresilient[ray]'`", name=error.name
        ) from None
