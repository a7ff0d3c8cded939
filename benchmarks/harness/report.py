"""Medians of runs, and the table that shows them."""

from statistics import median

from harness.dataset import MiB

_ROW = "  {:<18}{:>16}{:>16}{:>7}{:>10}{:>14}{:>10}{:>7}{:>9}"


def summarise(runs, limit):
    """Medians. A run that was stopped counts as the limit, and has no other figures."""
    seconds = [limit if run.timed_out else run.seconds for run in runs]
    finished = [run for run in runs if not run.timed_out]
    if len(finished) <= len(runs) / 2:
        return {"seconds": median(seconds), "timed_out": True}
    return {
        "seconds": median(seconds),
        "timed_out": False,
        "spread": [min(seconds), max(seconds)],
        "cpu": median(run.cpu for run in finished),
        "peak_memory": median(run.peak_memory for run in finished),
        "server_cpu": median(run.traffic.cpu for run in finished),
        "requests": median(run.traffic.requests for run in finished),
        "connections": median(run.traffic.connections for run in finished),
        "sent": median(run.traffic.sent for run in finished),
    }


def format_time(row):
    return f"more than {row['seconds']:.3g} s" if row["timed_out"] else f"{row['seconds']:.2f} s"


def print_table(rows):
    headings = ("time", "spread", "CPU s", "peak MiB", "server CPU s", "requests", "conns")
    print(_ROW.format("", *headings, "MiB sent"))
    for name, row in rows.items():
        print(_ROW.format(name, format_time(row), *_details(row)).rstrip())


def _details(row):
    if row["timed_out"]:
        return [""] * 7
    return [
        "{:.2f} to {:.2f}".format(*row["spread"]),
        f"{row['cpu']:.2f}",
        f"{row['peak_memory'] / MiB:.0f}",
        f"{row['server_cpu']:.2f}",
        f"{row['requests']:.0f}",
        f"{row['connections']:.0f}",
        f"{row['sent'] / MiB:.0f}",
    ]
