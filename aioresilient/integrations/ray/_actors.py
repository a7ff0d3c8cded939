"""Ray as the cluster's runtime: an actor on each node, and chunks through the object store."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from aioresilient._cluster.messages import RoundSpec
from aioresilient._cluster.node import Node
from aioresilient._cluster.round import node_lost
from aioresilient._tasks.threads import ThreadPool, stop_if_cancelled
from aioresilient.errors import UnavailableError

ray_threads = ThreadPool("ray", 4)
"""For the calls of Ray's that wait for its head node."""


class NodeActor:
    def __init__(self, node: str, spec: RoundSpec) -> None:
        self._node = Node(node, spec)

    async def call(self, method: str, *arguments: object) -> object:
        result = await getattr(self._node, method)(*arguments)
        # Ray hands an array to its receiver without another copy.
        return numpy.frombuffer(result, numpy.uint8) if isinstance(result, memoryview) else result


_actor_class: Any = ray.remote(NodeActor)


@dataclass(frozen=True, slots=True)
class RayNode:
    actor: Any

    async def call(self, method: str, *arguments: object) -> Any:
        try:
            return await self.actor.call.remote(method, *arguments)
        except RayError as error:
            raise _explain(error) from error

    async def kill(self) -> None:
        await ray_threads.run(ray.kill, self.actor)


class RayRuntime:
    def __init__(self, nodes: list[dict[str, Any]]) -> None:
        self.addresses: Mapping[str, str] = {
            node["NodeID"]: node["NodeManagerAddress"] for node in nodes
        }
        self.object_store = min(int(node["Resources"]["object_store_memory"]) for node in nodes)

    @contextlib.asynccontextmanager
    async def start(
        self, spec: RoundSpec, nodes: Sequence[str]
    ) -> AsyncIterator[dict[str, RayNode]]:
        started: dict[str, RayNode] = {}

        def start_all() -> None:
            shared = ray.put(spec)  # One copy for all, and no token in any task's arguments.
            for node in nodes:
                stop_if_cancelled()
                there = NodeAffinitySchedulingStrategy(node, soft=False)
                placed = _actor_class.options(
                    num_cpus=0, scheduling_strategy=there, enable_task_events=False
                )
                started[node] = RayNode(placed.remote(node, shared))

        def kill_all() -> None:
            for each in list(started.values()):
                ray.kill(each.actor)

        try:
            await ray_threads.run(start_all)
            yield started
        finally:
            await ray_threads.finish(kill_all)


def _explain(error: RayError) -> UnavailableError:
    if isinstance(error, RayTaskError) and not isinstance(error.cause, ImportError):
        return node_lost(f"its actor raised {type(error.cause).__name__}")
    if "ModuleNotFoundError" in str(error) or "ImportError" in str(error):
        return UnavailableError(
            "it cannot import aioresilient; install aioresilient[ray] on every node, "
            "or name it in the job's runtime_env"
        )
    return node_lost("it died, or Ray ended its actor")
