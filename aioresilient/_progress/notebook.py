"""Progress in a notebook: plain HTML that updates in place, and needs no widget extension."""

from html import escape
from typing import Any, Self

from aioresilient._model.paths import printable
from aioresilient._progress.snapshot import Progress
from aioresilient._progress.summary import amount, at_rest, is_complete, summary

_FILES_SHOWN = 5


class NotebookDisplay:
    """Takes its place in the running cell's output. Later, any thread may update it."""

    def __init__(self) -> None:
        self._shown = Progress()
        self._handle: Any = None

    def __enter__(self) -> Self:
        from IPython.display import display

        self._handle = display(_bundle(self._shown), raw=True, display_id=True)
        return self

    def __call__(self, progress: Progress) -> None:
        if progress != self._shown:
            self._shown = progress
            self._handle.update(_bundle(progress), raw=True)

    def __exit__(self, *exc_info: object) -> None:
        if not is_complete(self._shown):
            self._handle.update(_bundle(at_rest(self._shown), "Stopped"), raw=True)


def _bundle(progress: Progress, title: str = "") -> dict[str, str]:
    return {"text/html": as_html(progress, title), "text/plain": _line(progress, title)}


def _line(progress: Progress, title: str) -> str:
    return f"{printable(title)}: {summary(progress)}" if title else summary(progress)


def as_html(progress: Progress, title: str = "") -> str:
    done, total = progress.bytes_done, progress.bytes_total
    if not total:
        done, total = progress.files_done, progress.files_total or 0
    rows = [_row(done, total, _line(progress, title))]
    for file in progress.active[:_FILES_SHOWN]:
        text = f"{printable(file.path)}: {amount(file.bytes_done, file.bytes_total)}"
        rows.append(_row(file.bytes_done, file.bytes_total or 0, text, "opacity:0.7"))
    # Jupyter would otherwise typeset what stands between two dollar signs in a file's name.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</div>'


def _row(done: int, total: int, text: str, style: str = "") -> str:
    return (
        f'<div style="font-variant-numeric:tabular-nums;{style}">'
        f'<progress value="{done}" max="{total or 1}" style="width:16em;margin-right:1em">'
        f"</progress>{escape(text)}</div>"
    )
