"""How progress looks in a terminal, a log and a notebook."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from aioresilient._imports import imported
from aioresilient._progress.snapshot import Progress


def open_display() -> AbstractContextManager[Callable[[Progress], object]]:
    """The display that `progress=True` stands for, here."""
    if _in_notebook():
        from aioresilient._progress.notebook import NotebookDisplay

        return NotebookDisplay()
    from aioresilient._progress.terminal import TerminalDisplay

    return TerminalDisplay()


def _in_notebook() -> bool:
    ipython = imported("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
