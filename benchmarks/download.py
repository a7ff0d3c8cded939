"""Race aioresilient against other downloaders on loopback, and watch it while it runs.

Every figure is of whole processes, run in turn from a cold cache, with their output checked.
The exit status is 1 if a tool failed or a target was missed.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from harness import machine, namespace
from harness.bench import Bench
from harness.bucket import s3
from harness.busy import busy
from harness.ceiling import ceiling
from harness.conduct import CONDUCT
from harness.dataset import WrongOutput
from harness.measure import ToolFailed
from harness.races import RACES
from harness.tools import EXTRA_TOOLS, TOOLS, XET_TOOLS

CASES = {"ceiling": ceiling, **RACES, "s3": s3, "busy": busy, **CONDUCT}
CHART = Path(__file__).resolve().parents[1] / "docs" / "img" / "benchmark.png"


def title(name):
    return RACES[name].title if name in RACES else CASES[name].__doc__


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name:<12}{title(name)}" for name in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, tools = parser.add_argument, [*TOOLS, *EXTRA_TOOLS]
    add("--cases", nargs="*", choices=CASES, default=list(CASES), metavar="CASE", help="see below")
    add(
        "--tools",
        nargs="+",
        choices=tools,
        default=list(TOOLS),
        metavar="TOOL",
        help=" ".join(tools),
    )
    add("--runs", type=positive(int), default=3, help="runs of each tool in each case (3)")
    add("--limit", type=positive(float), default=60, help="seconds until a run is stopped (60)")
    add("--scale", type=positive(float), default=1, help="0.1 for a trial on a tenth of the data")
    add("--memory-dir", type=Path, default=Path("/dev/shm"), help="a tmpfs with 4 GiB free")
    add("--disk-dir", type=Path, default=Path("/var/tmp"), help="a real disk, for the case `disk`")
    add("--results", type=Path, help="a JSON file that keeps the latest result of each race")
    add("--chart", type=Path, nargs="?", const=CHART, help="draw the races, with those kept")
    return parser.parse_args()


def positive(kind):
    def positive_number(text):
        if not kind(text) > 0:
            raise ValueError(text)
        return kind(text)

    return positive_number


def run_cases(bench, names):
    """Yield the name and result of each race among the cases."""
    for name in names:
        scaled = "" if bench.scale == 1 else f" (scaled by {bench.scale:g})"
        print(f"\n{name}: {title(name)}{scaled}")
        try:
            if result := CASES[name](bench, name):
                yield name, {**result, "title": result["title"] + scaled}
        except (ToolFailed, WrongOutput) as error:
            print(f"  failed: {error}")
            bench.problems.append(f"{name} failed")


def main():
    given = parse_arguments()
    if set(given.tools) & set(XET_TOOLS):
        namespace.enter()
    sys.stdout.reconfigure(line_buffering=True)
    bench = Bench(
        given.tools, given.runs, given.limit, given.scale, given.memory_dir, given.disk_dir
    )
    memory, disk = map(machine.file_system, (bench.memory_dir, bench.disk_dir))
    print(f"{machine.processor()}; medians of {bench.runs}; onto {memory} (`disk`: {disk})")
    print(machine.versions())

    kept = given.results and given.results.exists()
    results = json.loads(given.results.read_text()) if kept else {}
    for name, result in run_cases(bench, given.cases):
        results[name] = result
        if given.results:
            given.results.write_text(json.dumps(results, indent=1))
    if given.chart and results:
        from harness.chart import draw  # matplotlib is slow to import.

        caption = (
            f"Whole processes on loopback, {machine.processor()}. Each panel has its own scale."
        )
        draw([results[name] for name in RACES if name in results], given.chart, caption)
    if bench.problems:
        sys.exit("\n" + "\n".join(bench.problems))


if __name__ == "__main__":
    main()
