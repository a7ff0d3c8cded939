"""Finding the nodes of a cluster that is running already."""

import asyncio
import logging
import os
from collections.abc import Mapping
from typing import Any

import ray

from aioresilient._model.paths import printable, quoted
from aioresilient.errors import NotFoundError, UnavailableError
from aioresilient.integrations.ray._actors import ray_threads

_TIME_TO_CONNECT = 60.0  # Left alone, Ray tries a wrong address for many minutes.


async def find_nodes(address: str | None, labels: Mapping[str, str]) -> list[dict[str, Any]]:
    if address not in (None, "", "auto") and ray.is_initialized():
        connected = ray.get_runtime_context().gcs_address
        if address != connected:
            logging.getLogger("aioresilient").warning(
                "address is ignored: this process is connected to Ray at %s already", connected
            )
    # With no address at all, Ray would start a cluster of its own.
    if not address or address == "auto":
        address = os.environ.get("RAY_ADDRESS") or "auto"
    try:
        async with asyncio.timeout(_TIME_TO_CONNECT):
            everyone = await ray_threads.run(_list_nodes, address)
    except (OSError, ValueError, RuntimeError) as error:
        raise UnavailableError(
            f"cannot join a Ray cluster at {quoted(address.partition('?')[0])}; check that "
            "`ray status` finds it, and that it runs the same versions of Ray and Python"
        ) from error
    nodes = [n for n in everyone if n["Alive"] and labels.items() <= n["Labels"].items()]
    if not nodes:
        wanted = ", ".join(f"{name}={value}" for name, value in labels.items())
        raise NotFoundError(f"no live Ray node has {printable(wanted)}; check `ray.nodes()`")
    return nodes


def _list_nodes(address: str) -> list[dict[str, Any]]:
    if not ray.is_initialized():
        if address == "local":
            raise ValueError("to Ray, the address 'local' means starting a new cluster")
        logger = logging.getLogger("ray._private.worker")
        logger.addFilter(_is_worth_logging)
        try:
            ray.init(address, configure_logging=False, ignore_reinit_error=True)
        finally:
            logger.removeFilter(_is_worth_logging)
    here = ray.get_runtime_context().get_node_id()
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return sorted(nodes, key=lambda node: node["NodeID"] != here)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Off the main thread, Ray warns that it sets no signal handler, which is what we want."""
    return "SIGTERM handler" not in record.getMessage()
