"""Put a model on every node of a running Ray cluster, and then use it there.

    python examples/ray_cluster.py [SOURCE [FOLDER]]

It connects to RAY_ADDRESS, or to the cluster on this machine. Every node needs aioresilient[ray].
"""

import asyncio
import sys

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from aioresilient.integrations.ray import prefetch_cluster


@ray.remote(num_cpus=0)
def load(folder):
    """Where a real job would call from_pretrained(folder)."""
    return sum(path.is_file() for path in folder.iterdir())


async def main(source="sentence-transformers/all-MiniLM-L6-v2", to=None):
    result = await prefetch_cluster(source, to, weights="safetensors", progress=True, check=False)
    for node in result.nodes.values():
        if node.error:
            print(f"{node.address} is left out: {node.error}")
        else:
            there = NodeAffinitySchedulingStrategy(node.node_id, soft=False)
            count = await load.options(scheduling_strategy=there).remote(node.path)
            print(f"{node.address} has {count} files in {node.path}")
    print(f"{result.origin_bytes:,} bytes came from the origin, {result.peer_bytes:,} from peers")


if __name__ == "__main__":
    ray.init("auto")
    asyncio.run(main(*sys.argv[1:]))
