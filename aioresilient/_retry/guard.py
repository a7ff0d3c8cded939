"""The one lock of all budgets and breakers.

Each holds it for a few operations. With no lock of their own they can be pickled, and a forked
child has only this one to replace, in case another thread held it at the fork.
"""

import os
import threading

lock = threading.Lock()


def _replace_lock() -> None:
    global lock
    lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)
