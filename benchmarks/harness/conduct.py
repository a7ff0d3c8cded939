"""How aioresilient behaves while it runs: memory, the caller's loop, growth, and its rate cap."""

import json
import sys
from statistics import median

from harness.bench import CDN, LATENCY, one_file, small_files
from harness.busy import library_client
from harness.dataset import GiB, MiB, WrongOutput
from harness.measure import ToolFailed
from harness.report import print_table, summarise
from harness.routes import REPO
from harness.shape import Shape
from harness.tools import CLIENTS, OURS, aioresilient, get_arguments

SLOW_DISK_RATE = 100e6
MAX_RATE = 50_000_000


def memory(bench, name):
    """Peak memory: the highest of all runs"""
    for size, tool in [(150, aioresilient), (1500, aioresilient), (500, _on_slow_disk)]:
        with bench.dataset(one_file(size * MiB)) as dataset:
            for link, shape in {"CDN": CDN, "unthrottled": Shape()}.items():
                runs = _repeat(bench, tool, dataset, shape)
                what = f"{name}: {dataset.size / MiB:,.0f} MiB, {link}"
                if tool is _on_slow_disk:
                    what += f", onto a disk of {SLOW_DISK_RATE / 1e6:.0f} MB/s"
                    if min(run.seconds for run in runs) < dataset.size / SLOW_DISK_RATE:
                        raise WrongOutput("its writes did not go through the slow disk")
                bench.judge(what, max(run.peak_memory for run in runs) / MiB, 200, " MiB")
    with bench.dataset(one_file(1500 * MiB)) as dataset:
        runs = _repeat(bench, library_client(OURS, "idle"), dataset, CDN)
        peak = max(int(run.stdout.split()[1]) for run in runs)
        bench.judge(f"{name}: 1,500 MiB, CDN, a program and its worker", peak / MiB, 200, " MiB")


def stages(bench, name):
    """CPU seconds of each stage, for a gibibyte"""
    threads = {"receive": "loop", "write": "write", "hash": "hash"}
    with bench.dataset(one_file()) as dataset:
        for link, shape in {"TLS": None, "plain HTTP": Shape()}.items():
            runs = _repeat(bench, _timing_its_threads, dataset, shape, "url")
            times = [json.loads(run.stdout.splitlines()[-1]) for run in runs]
            for stage, thread in threads.items():
                seconds = median(each[thread] for each in times) * GiB / dataset.size
                print(f"  {name}: {link}, {stage}: {seconds:.2f} s")


def lag(bench, name):
    """Lag of the loop that awaits an unthrottled download of 1 GiB"""
    cases = {"fetch over TLS": (None, "url"), "prefetch": (Shape(), "repository")}
    with bench.dataset(one_file()) as dataset:
        for call, (shape, kind) in cases.items():
            runs = _repeat(bench, _watching_the_loop, dataset, shape, kind)
            figures = zip(*(map(float, run.stdout.split()) for run in runs), strict=True)
            p99, worst, bystander, undisturbed = figures
            bench.judge(f"{name}: p99 during {call}", median(p99) * 1000, 15, " ms")
            print(f"  {name}: worst during {call}: {max(worst) * 1000:.0f} ms")
            print(
                f"  {name}: p99 of a bystander: {median(bystander) * 1000:.1f} ms;"
                f" ours while it was on time: {median(undisturbed) * 1000:.1f} ms"
            )


def growth(bench, name):
    """Ten times the files: 2,000 and 20,000 of 16 KiB; 30 ms a request"""
    rows = {}
    for count in (2000, 20_000):
        with bench.dataset(small_files(count)) as dataset:
            runs = _repeat(bench, aioresilient, dataset, LATENCY)
            rows[f"{len(dataset.files):,} files"] = summarise(runs, bench.limit)
    print_table(rows)
    few, many = (row["seconds"] for row in rows.values())
    bench.judge(f"{name}: ratio of the times", many / few, 12)


def rate(bench, name):
    """--max-rate at 50 MB/s for 5 s, from the server's first byte to the end of the process"""
    with bench.dataset(one_file(5 * MAX_RATE)) as dataset:
        for link, shape in {"CDN": CDN, "unthrottled": Shape()}.items():
            runs = _repeat(bench, _with_max_rate, dataset, shape)
            seconds = median(run.started + run.seconds - run.traffic.first_byte for run in runs)
            achieved = dataset.size / seconds
            what = f"{name}: {link}, {achieved / 1e6:.1f} MB/s, error"
            bench.judge(what, abs(achieved / MAX_RATE - 1) * 100, 10, "%")


def _repeat(bench, tool, dataset, shape, kind="repository"):
    runs = []
    with bench.server(dataset, shape) as server:
        for _ in range(bench.runs):
            runs.append(bench.run(tool, dataset, server, kind))
            if runs[-1].timed_out:
                raise ToolFailed(f"it took more than {bench.limit:g} s")
    return runs


def _on_slow_disk(job):
    return [sys.executable, CLIENTS / "slow_disk.py", SLOW_DISK_RATE, *get_arguments(job)]


def _timing_its_threads(job):
    return [sys.executable, CLIENTS / "thread_times.py", *get_arguments(job)]


def _with_max_rate(job):
    return [*aioresilient(job), "--max-rate", MAX_RATE]


def _watching_the_loop(job):
    command, [file] = [sys.executable, CLIENTS / "loop_lag.py"], job.dataset.files
    if job.kind == "url":
        return [*command, job.server.file_url(file.path), job.output / file.path, file.sha256]
    return [*command, REPO, job.output]


CONDUCT = {case.__name__: case for case in (memory, stages, lag, growth, rate)}
