"""Downloading beside a thread that runs Python without pause, as in a service or a notebook."""

import sys
from statistics import median

from harness.bench import LATENCY, one_file, small_files
from harness.dataset import MiB
from harness.measure import ToolFailed
from harness.routes import REPO
from harness.tools import CLIENTS, OURS


def busy(bench, name):
    """Beside a busy thread: 512 MiB over TLS with SHA-256, and 2,000 small files"""
    sides = [(OURS, "busy"), (OURS, "idle")]
    tls = _race(bench, one_file(512 * MiB), None, "url", [*sides, ("hf_transfer", "busy")])
    small = _race(bench, small_files(2000), LATENCY, "repository", sides)
    bench.judge(f"{name}: TLS, our time over hf_transfer's", tls[0] / tls[2], 1.5)
    bench.judge(f"{name}: TLS, our time over that with no busy thread", tls[0] / tls[1], 2)
    bench.judge(f"{name}: small files, the same", small[0] / small[1], 2)


def _race(bench, sizes, shape, kind, sides):
    runs = {side: [] for side in sides}
    with bench.dataset(sizes) as dataset, bench.server(dataset, shape) as server:
        for _ in range(bench.runs):
            for side in sides:
                runs[side].append(bench.run(library_client(*side), dataset, server, kind))
    if late := [side for side in sides if any(run.timed_out for run in runs[side])]:
        raise ToolFailed(f"{', '.join(late[0])} took more than {bench.limit:g} s")
    seconds = [median(run.seconds for run in runs[side]) for side in sides]
    for (tool, mode), time in zip(sides, seconds, strict=True):
        figures = [map(float, run.stdout.split()) for run in runs[tool, mode]]
        stall, memory = map(max, zip(*figures, strict=True))
        print(
            f"  {kind}, {tool}, {mode}: {time:.2f} s; the thread's longest stall "
            f"{stall * 1000:.0f} ms; {memory / MiB:.0f} MiB in all processes"
        )
    return seconds


def library_client(tool, mode):
    def command(job):
        start = [sys.executable, CLIENTS / "beside_busy_thread.py", mode, tool]
        if job.kind != "url":
            return [*start, REPO, job.output]
        [file] = job.dataset.files
        return [*start, job.server.file_url(file.path), job.output / file.path, file.sha256]

    return command
