"""The `aioresilient` command, which parses options, calls the engine and prints the result.

Start-up and exit are a real share of a short download, so each command imports what it needs when
it runs, and the process exits without tearing the interpreter down.
"""

import gc
import os
import sys

from aioresilient._cli import signals
from aioresilient._platform import require_posix

_GC_THRESHOLD = 200_000
"""Allocations between collections. With the default of 700, imports alone cause dozens."""


def main() -> None:
    """Run the command line, and end the process."""
    gc.set_threshold(_GC_THRESHOLD)
    try:
        require_posix()
    except ImportError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    _occupy_standard_descriptors()
    try:
        signals.install()
        from aioresilient._cli.app import run_command

        os._exit(run_command(sys.argv[1:]))  # Every line was flushed as it was written.
    except signals.Stopped as stop:
        if signals.report is not None:
            signals.report(stop.status)
        os._exit(stop.status)


def _occupy_standard_descriptors() -> None:
    """If 0, 1 or 2 stayed closed, the next file or socket would take its number and its traffic."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
