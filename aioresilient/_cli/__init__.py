"""The `aioresilient` command: a thin face on the engine.

Start-up and exit are a real share of a short download, so each command imports what it needs when
it runs, and the process leaves without tearing the interpreter down.
"""

import gc
import os
import sys

from aioresilient._cli import signals

_YOUNG_OBJECTS = 50_000
"""Allocations between collections. With the default of 700, imports alone cause dozens."""


def main() -> None:
    """Run the command line, and end the process."""
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        signals.install()
        from aioresilient._cli.app import run_command

        status = run_command(sys.argv[1:])
    except signals.Stopped as stop:
        status = stop.status
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (contextlib would be imported before the signals are handled)
            stream.flush()
        except (OSError, AttributeError):  # It is closed, or the failure has been reported.
            pass
    os._exit(status)
