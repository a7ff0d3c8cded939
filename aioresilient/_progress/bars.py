"""The bars on a terminal: the active files, their total, and why it waits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from aioresilient._model.paths import printable
from aioresilient._progress.snapshot import Progress
from aioresilient._progress.summary import amount, summary

_MAX_FILES = 6
_MAX_WIDTH = 110
_ROOM_FOR_AMOUNTS = 60
_AMOUNT_WIDTH = len("100.0 MB of 100.0 MB")


class Bars:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, force_terminal=True, force_jupyter=False)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()
        self._console.show_cursor()  # A process that is killed could not bring it back.

    def show(self, progress: Progress, elapsed: float) -> None:
        width, height = self._console.size
        rows = max(0, min(_MAX_FILES, height - 5))
        self._live.update(Group(*_parts(progress, min(width, _MAX_WIDTH), rows)), refresh=True)

    def say(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()


def _parts(progress: Progress, width: int, rows: int) -> Iterator[RenderableType]:
    if progress.files_total is None:
        yield Text("Listing files...")
    else:
        yield _table(progress, width, rows)
        yield Text(summary(replace(progress, waiting=None)))
    if progress.waiting:
        yield Text(printable(progress.waiting), style="yellow")


def _table(progress: Progress, width: int, rows: int) -> Table:
    figures = [len("100%"), _AMOUNT_WIDTH] if width >= _ROOM_FOR_AMOUNTS else [len("100%")]
    free = max(2, width - sum(figures) - len(figures) - 1)
    name_width = free * 2 // 3
    table = Table.grid(padding=(0, 1, 0, 0))
    table.add_column(width=name_width, no_wrap=True, overflow="crop")
    table.add_column(width=free - name_width)
    for figure in figures:
        table.add_column(width=figure, justify="right", no_wrap=True, overflow="crop")

    def add(name: Text, done: int, total: int | None) -> None:
        bar = ProgressBar(total, done, complete_style="cyan", finished_style="green")
        gauge = (bar, f"{done * 100 // total}%") if total else ("", "")
        cells: list[RenderableType] = [name, *gauge, amount(done, total)]
        table.add_row(*cells[: len(table.columns)])

    if progress.files_total != 1 or not progress.active:
        add(Text("Total", "bold"), progress.bytes_done, progress.bytes_total)
    for file in sorted(progress.active[:rows], key=lambda file: file.path):
        add(Text(_shorten(printable(file.path), name_width)), file.bytes_done, file.bytes_total)
    return table


def _shorten(path: str, width: int) -> str:
    """Keep the end, which is where shards differ."""
    if cell_len(path) <= width:
        return path
    tail = path[-width:]
    while tail and cell_len(tail) > width - 3:
        tail = tail[1:]
    return f"...{tail}"
