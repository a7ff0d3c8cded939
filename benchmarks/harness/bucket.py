"""Downloading a prefix from a stand-in for S3 that has the CDN's shape."""

import sys
from pathlib import Path

from harness.bench import CDN, MODEL
from harness.machine import touch_memory
from harness.measure import environment, measure
from harness.origin import S3Origin
from harness.report import print_table, summarise
from harness.tools import OURS

_COMMANDS = {
    OURS: lambda source, to: [
        Path(sys.executable).with_name(OURS),
        "get",
        source,
        "--to",
        to,
        "-q",
    ],
    "s5cmd": lambda source, to: ["s5cmd", "cp", "-c", 32, "-p", 8, f"{source}/*", f"{to}/"],
}


def s3(bench, name):
    """The two shards from S3, in the CDN's shape"""
    runs = {tool: [] for tool in _COMMANDS}
    with bench.dataset(MODEL) as dataset, S3Origin(dataset, CDN) as server:
        for _ in range(bench.runs):
            for tool, command in _COMMANDS.items():
                with bench.folder() as home:
                    touch_memory(2 * dataset.size)
                    env = environment(home, **server.settings)
                    words = command(server.SOURCE, home / "out")
                    runs[tool].append(measure(words, env=env, server=server, limit=bench.limit))
                    dataset.check(home / "out")
    rows = {tool: summarise(runs[tool], bench.limit) for tool in runs}
    print_table(rows)
    share = rows[OURS]["seconds"] / rows["s5cmd"]["seconds"]
    bench.judge(f"{name}: our time over s5cmd's", share, 1.1)
