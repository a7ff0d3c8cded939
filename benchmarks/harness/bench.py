"""One sitting of the benchmark: its options, and the folders, files and servers of a case."""

import contextlib
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from harness.dataset import Dataset, GiB, KiB, MiB
from harness.machine import touch_memory
from harness.measure import measure
from harness.nginx import Nginx
from harness.origin import Origin, XetOrigin
from harness.shape import Shape
from harness.tools import Job

CDN = Shape(connection_rate=20e6, request_delay=0.03, connect_delay=0.06)
LATENCY = Shape(request_delay=0.03)

MODEL = {
    "model-00001-of-00002.safetensors": 256 * MiB,
    "model-00002-of-00002.safetensors": 256 * MiB,
    "model.safetensors.index.json": 24 * KiB,
    "config.json": 1 * KiB,
    "tokenizer.json": 700 * KiB,
    "README.md": 10 * KiB,
}


def one_file(size=GiB):
    return {"model.safetensors": size}


def small_files(count):
    return {f"part-{number:05}.json": 16 * KiB for number in range(count)}


@dataclass
class Bench:
    tools: list[str]
    runs: int
    limit: float
    scale: float
    memory_dir: Path
    disk_dir: Path
    problems: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def folder(self, *, on_disk=False):
        parent = self.disk_dir if on_disk else self.memory_dir
        with tempfile.TemporaryDirectory(prefix="aioresilient-benchmark-", dir=parent) as folder:
            yield Path(folder).resolve()

    @contextlib.contextmanager
    def dataset(self, sizes):
        """Files of these sizes. `scale` shrinks the large ones, or else how many there are."""
        if max(sizes.values()) > MiB:
            sizes = {path: int(n * self.scale) if n > MiB else n for path, n in sizes.items()}
        else:
            sizes = dict(list(sizes.items())[: max(1, int(len(sizes) * self.scale))])
        with self.folder() as folder:
            yield Dataset.generate(folder, sizes)

    @contextlib.contextmanager
    def server(self, dataset, shape, *, xet=False):
        """An origin of this shape, or nginx with TLS for None."""
        origin = XetOrigin if xet else Origin
        with self.folder() as home, origin(dataset, shape) if shape else Nginx(dataset, home) as it:
            yield it

    def run(self, tool, dataset, server, kind="repository", *, on_disk=False):
        """One checked run from a cold cache. `tool` makes a command line from a `Job`."""
        with self.folder(on_disk=on_disk) as home:
            job = Job(dataset, server, home, kind)
            job.output.mkdir(parents=True)
            touch_memory(3 * dataset.size + 256 * MiB)  # hf_transfer can hold a file twice over.
            return self.run_job(tool, job)

    def run_job(self, tool, job):
        run = measure(tool(job), env=job.env, server=job.server, limit=self.limit)
        if not run.timed_out:
            job.dataset.check(job.output)
        return run

    def judge(self, what, value, most, unit=""):
        """Print a figure beside its target, and remember a miss."""
        met = value <= most
        line = f"{what}: {value:.3g}{unit} (at most {most:g}{unit}: {'met' if met else 'MISSED'})"
        print(f"  {line}")
        if not met:
            self.problems.append(line)
