"""The way in for the functions and for the command line. Only here is Ray first imported."""

import importlib
from collections.abc import Mapping

from aioresilient._cluster.messages import Runtime
from aioresilient._tasks.pools import disk_threads


async def connect(address: str | None, labels: Mapping[str, str]) -> Runtime:
    # That takes most of a second, which other transfers on the I/O loop should not feel.
    await disk_threads.run(_import_ray)
    from aioresilient.integrations.ray._actors import RayRuntime
    from aioresilient.integrations.ray._connect import find_nodes

    return RayRuntime(await find_nodes(address, labels))


def _import_ray() -> None:
    try:
        for name in ("ray", "numpy"):
            importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed; run `pip install 'aioresilient[ray]'`", name=error.name
        ) from None
