"""Four real Ray nodes against four separate downloads, from an origin with a link of 25 MB/s.

It runs itself again in a network namespace that holds loopback alone, and so needs Linux. It also
measures how many calls a driver can make, which `cluster_simulation.py` takes as an input.
The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1]))

from harness import machine
from harness.dataset import Dataset, KiB, MiB
from harness.origin import Origin
from harness.routes import REPO
from harness.shape import Shape

from aioresilient.integrations.ray import prefetch_cluster_sync
from tests.support import environment, ray_cluster

NODES = 4
SPEED_UP, ORIGIN_COPIES = 2.5, 1.05
CALLS, CALLS_AT_ONCE = 5000, 100


def separately(folder):
    command = [sys.executable, "-m", "aioresilient", "get", REPO, "--quiet", "--to"]
    folders = [folder / str(number) for number in range(NODES)]
    children = [subprocess.Popen([*command, to], stdout=subprocess.DEVNULL) for to in folders]
    if any([child.wait() for child in children]):  # noqa: C419 - each must be waited for
        sys.exit("a download failed")
    return folders


def together(folder):
    return [node.path for node in prefetch_cluster_sync(REPO, folder / "{node_id}").nodes.values()]


def run_once(way, dataset, origin):
    """Seconds, and the copies that the origin sent."""
    with tempfile.TemporaryDirectory() as folder:
        origin.take_traffic()
        start = time.perf_counter()
        copies = way(Path(folder))
        seconds = time.perf_counter() - start
        assert len(copies) == NODES
        for copy in copies:
            dataset.check(copy)
    return seconds, origin.take_traffic().sent / dataset.size


async def calls_a_second(nodes):
    """Round trips from the driver to an actor on each node, each with an answer like a report."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from aioresilient._cluster.messages import NodeReport, NodeState

    @ray.remote(num_cpus=0, enable_task_events=False)
    class Reporter:
        async def report(self, known, interval):
            return NodeReport(state=known, held=1 << 512)

    async def call(actor, times):
        for _ in range(times):
            await actor.report.remote(NodeState.EXCHANGING, 0.1)

    places = [NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes]
    actors = [Reporter.options(scheduling_strategy=place).remote() for place in places]
    await asyncio.gather(*(call(actor, 1) for actor in actors))
    start = time.perf_counter()
    callers = actors * (CALLS_AT_ONCE // len(actors))
    await asyncio.gather(*(call(actor, CALLS // len(callers)) for actor in callers))
    return CALLS / (time.perf_counter() - start)


def race(cluster, dataset, runs):
    figures = {separately: [], together: []}
    with Origin(dataset, Shape(link_rate=25e6)) as origin:
        os.environ["HF_ENDPOINT"] = origin.url
        for _ in range(runs):
            for way, results in figures.items():
                results.append(run_once(way, dataset, origin))
    (alone, alone_sent), (joint, sent) = (
        map(median, zip(*results, strict=True)) for results in figures.values()
    )
    print(f"  {NODES} separate downloads  {alone:6.1f} s, origin sent {alone_sent:.2f} copies")
    print(f"  prefetch_cluster      {joint:6.1f} s, origin sent {sent:.2f} copies")
    print(f"  {alone / joint:.2f} times as fast (target: {SPEED_UP})")
    print(f"  the driver makes {asyncio.run(calls_a_second(cluster.ids)):,.0f} calls a second")
    return alone / joint >= SPEED_UP and sent <= ORIGIN_COPIES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=512, help="the size of the model (512)")
    parser.add_argument("--runs", type=int, default=1, help="runs of each way (1)")
    given = parser.parse_args()
    if not ray_cluster.is_isolated():
        if reason := ray_cluster.why_not_isolated():
            sys.exit(f"Ray runs only in a network namespace, and none can be made here: {reason}")
        sys.exit(subprocess.call(ray_cluster.isolated([sys.executable, *sys.argv])))

    print(f"{given.mib} MiB; {machine.processor()}; medians of {given.runs}", flush=True)
    sizes = {f"model-{number}.safetensors": given.mib * MiB // 2 for number in (1, 2)}
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as source:
        for name in environment.inherited_settings():
            del os.environ[name]
        os.environ["HF_HOME"] = home
        dataset = Dataset.generate(Path(source), {**sizes, "config.json": KiB})
        with ray_cluster.LocalCluster(NODES) as cluster:
            met = race(cluster, dataset, given.runs)
    if not met:
        sys.exit("a target was MISSED")


if __name__ == "__main__":
    main()
