"""The one lock of all budgets, breakers and rate limits.

Each holds it for a few operations. With no lock of their own they can be pickled, and a forked
child has only this one to replace, in case another thread held it at the fork. It is reentrant,
since the garbage collector may end an abandoned attempt in a thread that holds it.
"""

import os
import threading

lock = threading.RLock()


def _replace_lock() -> None:
    global lock
    lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)
