"""Race `aioresilient put` against s5cmd, rclone and boto3, into a shaped S3 on loopback.

Whole processes upload one file of 512 MiB, at 20 MB/s a connection and 30 ms a request.
`benchmarks/run upload` installs the peers first. The exit status is 1 if a target is missed.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from harness.bench import CDN, Bench, one_file
from harness.dataset import MiB, WrongOutput
from harness.machine import touch_memory
from harness.measure import environment, measure
from harness.origin import S3Origin
from harness.report import print_table, summarise
from harness.tools import OURS

TUNED = "s5cmd-tuned"
DEFAULTS = ("s5cmd", "rclone", "boto3")
KEY = "checkpoint/model.safetensors"
BOTO3 = f"import boto3, sys; boto3.client('s3').upload_file(sys.argv[1], 'bucket', {KEY!r})"
CASES = {
    # Our time, at most, over that of the fastest of these tools.
    "even": (CDN, {DEFAULTS: 0.6, (TUNED,): 1.1}),
    "stragglers": (replace(CDN, slow_every=8, slow_rate=200e3), {(*DEFAULTS, TUNED): 0.25}),
}


def command_of(tool, file):
    def program(name):
        return shutil.which(name) or sys.exit(f"{name} is not installed")

    if tool == OURS:
        ours = [sys.executable, "-m", "aioresilient"]
        return [*ours, "put", "-q", file.parent, "s3://bucket/checkpoint/"]
    if tool == "boto3":
        return [sys.executable, "-c", BOTO3, file]
    if tool == "rclone":
        return [program("rclone"), "copy", "-q", file.parent, "store:bucket/checkpoint"]
    options = ["-c", 32, "-p", 8] if tool == TUNED else []
    return [program("s5cmd"), "cp", *options, file, f"s3://bucket/{KEY}"]


def run_once(bench, tool, dataset, server):
    [file] = dataset.files
    with bench.folder() as home:
        command = command_of(tool, dataset.folder / file.path)
        env = environment(home, **server.settings)
        touch_memory(512 * MiB)
        run = measure(command, env=env, server=server, limit=bench.limit)
    if not run.timed_out and run.traffic.stored.get(f"bucket/{KEY}") != file.size:
        raise WrongOutput(f"{tool} did not store the whole file")
    run.traffic.sent = run.traffic.received  # For the table, the tool is the one that sends.
    return run


def race(bench, name, dataset):
    shape, targets = CASES[name]
    runs = {tool: [] for tool in bench.tools}
    with S3Origin(dataset, shape) as server:
        for _ in range(bench.runs):
            for tool, done in runs.items():
                if not (done and done[0].timed_out):
                    done.append(run_once(bench, tool, dataset, server))
    rows = {tool: summarise(done, bench.limit) for tool, done in runs.items()}
    print(name)
    print_table(rows)
    for peers, most in targets.items():
        times = {tool: rows[tool]["seconds"] for tool in peers if tool in rows}
        if OURS in rows and times:
            peer = min(times, key=times.get)
            whose = f"{peer}'s time limit" if rows[peer]["timed_out"] else f"{peer}'s"
            bench.judge(f"{name}: our time over {whose}", rows[OURS]["seconds"] / times[peer], most)


def main():
    tools = [OURS, TUNED, *DEFAULTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--tools", nargs="+", choices=tools, default=tools)
    parser.add_argument("--runs", type=int, default=3, help="of each tool (3)")
    parser.add_argument("--limit", type=float, default=20, help="seconds for one run (20)")
    parser.add_argument("--scale", type=float, default=1, help="of the file's size (1)")
    parser.add_argument("--dir", type=Path, default=Path("/dev/shm"), help="where the file goes")
    args = parser.parse_args()
    bench = Bench(args.tools, args.runs, args.limit, args.scale, args.dir, args.dir)
    with bench.dataset(one_file(512 * MiB)) as dataset:
        for name in args.cases:
            race(bench, name, dataset)
    return 1 if bench.problems else 0


if __name__ == "__main__":
    sys.exit(main())
