"""A panel of bars for each race."""

from matplotlib.figure import Figure

from harness.report import format_time
from harness.tools import HOOKED, OURS

OUR_COLOUR, PEER_COLOUR = "#1f6feb", "#b6bec8"


def draw(results, path, caption):
    heights = [len(result["rows"]) + 0.5 for result in results]
    figure = Figure(figsize=(8, 0.6 + 0.3 * sum(heights)), dpi=130, layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, height_ratios=heights)[:, 0]
    for panel, result in zip(panels, results, strict=True):
        _draw_race(panel, result)
    figure.supxlabel(caption, fontsize=8, color="dimgrey")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def _draw_race(panel, result):
    rows = dict(sorted(result["rows"].items(), key=lambda item: -item[1]["seconds"]))
    bars = panel.barh(
        list(rows),
        [row["seconds"] for row in rows.values()],
        color=[OUR_COLOUR if tool in (OURS, HOOKED) else PEER_COLOUR for tool in rows],
        hatch=["//" if row["timed_out"] else "" for row in rows.values()],
        edgecolor="white",
    )
    panel.bar_label(bars, [format_time(row) for row in rows.values()], padding=4, fontsize=9)
    panel.set_title(result["title"], loc="left", fontsize=10, fontweight="bold")
    panel.margins(x=0.22)
    panel.set_xticks([])
    panel.tick_params(length=0, labelsize=9)
    panel.spines[:].set_visible(False)
