"""Late imports that another thread, or a fork, cannot catch half-way.

A module is in `sys.modules` from the start of its import. A child that is forked meanwhile keeps it
half made, with its import lock held by a thread that the child does not have, so importing it there
never returns. A fork therefore waits for the imports that this package has under way.
"""

import _imp
import logging  # noqa: F401 - its fork hook takes a lock that imports need, so ours must run first
import os
import sys
import threading
import time
from types import FrameType, ModuleType

_LONGEST_WAIT = 10.0
"""The forking thread may hold something that the import needs."""


def imported(name: str) -> ModuleType | None:
    """The module, if the program has imported it to its end. This never imports."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def _is_importing_for_us(frame: FrameType | None) -> bool:
    importing = False
    while frame is not None:
        if importing and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
            return True
        importing |= frame.f_code.co_filename.startswith("<frozen importlib._bootstrap")
        frame = frame.f_back
    return False


def _others_are_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_is_importing_for_us, frames.values()))


def _before_fork() -> None:
    """End with the interpreter's import lock, which keeps any new import from starting."""
    deadline = time.monotonic() + _LONGEST_WAIT
    _imp.acquire_lock()
    while _others_are_importing() and time.monotonic() < deadline:
        _imp.release_lock()
        try:
            time.sleep(0.002)
        finally:
            _imp.acquire_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_imp.release_lock, after_in_child=_imp.release_lock
    )
