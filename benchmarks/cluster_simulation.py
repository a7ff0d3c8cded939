"""Drive the cluster's plan in a simulated network of 10, 100 and 1,000 nodes. It needs no Ray.

The exit status is 1 if a case takes more than 1.5 times the bound that the links set.
"""

import argparse
import sys
from pathlib import Path

from harness.simulation import Scenario, simulate

CHART = Path(__file__).resolve().parents[1] / "docs" / "img" / "cluster-simulated.png"
SIZES = (10, 100, 1000)
TARGET = 1.5
CLEAN, TROUBLED = "all nodes healthy", "5% are 4 times slower, 2% die"
_ROW = "{:>6}  {:<31}{:>9}{:>9}{:>10}{:>8}{:>8}{:>8}"


def scenarios(calls_a_second):
    for nodes in SIZES:
        yield CLEAN, Scenario(nodes=nodes, calls_a_second=calls_a_second)
        trouble = {"stragglers": max(0.05, 1 / nodes), "deaths": max(0.02, 1 / nodes)}
        yield TROUBLED, Scenario(nodes=nodes, calls_a_second=calls_a_second, **trouble)


def draw(results, path):
    from matplotlib.figure import Figure  # Slow to import.

    figure = Figure(figsize=(8, 3.4), dpi=130, layout="constrained")
    time, driver = figure.subplots(1, 2)
    for case, colour in ((CLEAN, "#1f6feb"), (TROUBLED, "#d1741f")):
        outcomes = [outcome for name, _, outcome in results if name == case]
        time.plot(SIZES, [each.healthy for each in outcomes], "o-", color=colour, label=case)
        driver.plot(SIZES, [100 * each.driver_busy for each in outcomes], "o-", color=colour)
    scenario = results[0][1]
    for factor, label in ((1, "bound set by the links"), (TARGET, f"{TARGET} times the bound")):
        time.axhline(factor * scenario.bound, color="grey", linestyle=":")
        time.text(SIZES[-1], factor * scenario.bound + 0.3, label, ha="right", fontsize=8)
    time.set(ylabel="seconds, for full-speed nodes", ylim=(0, 1.75 * scenario.bound))
    time.legend(loc="lower right", fontsize=8, frameon=False)
    driver.set(ylabel="driver busy, % of the time", ylim=(0, 100))
    for panel in (time, driver):
        panel.set(xscale="log", xlabel="nodes")
        panel.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
        panel.spines[["top", "right"]].set_visible(False)
    figure.suptitle(
        f"SIMULATED: {scenario.size / 1e9:g} GB, {scenario.link * 8 / 1e9:g} Gbit/s links, "
        f"a driver that makes {scenario.calls_a_second:,g} calls a second",
        fontsize=10,
        fontweight="bold",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--calls-a-second", type=float, default=1000, help="as cluster.py measures it (1000)"
    )
    parser.add_argument("--chart", type=Path, nargs="?", const=CHART, help="draw the results")
    given = parser.parse_args()

    print("Simulated. `healthy` and `all` are times over the bound for those nodes' links.")
    print(_ROW.format("nodes", "", "seconds", "healthy", "all", "origin", "calls", "driver"))
    results, worst = [], 0
    for name, scenario in scenarios(given.calls_a_second):
        outcome = simulate(scenario)
        results.append((name, scenario, outcome))
        ratios = outcome.healthy / scenario.bound, outcome.everyone / scenario.straggler_bound
        worst = max(worst, *ratios)
        figures = (f"{value:.2f}" for value in (outcome.healthy, *ratios, outcome.origin_copies))
        busy = f"{outcome.driver_busy:.0%}"
        print(_ROW.format(scenario.nodes, name, *figures, outcome.driver_calls, busy), flush=True)
    if given.chart:
        draw(results, given.chart)
    if worst > TARGET:
        sys.exit(f"MISSED: {worst:.2f} times the bound, where the target is {TARGET}")


if __name__ == "__main__":
    main()
