"""Finding worker processes, where /proc tells."""

import contextlib
import os
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs /proc")


def children_of(pid="self"):
    """Zombies included."""
    pid, found = os.getpid() if pid == "self" else pid, set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.add(int(stat.parent.name))
    return found


def command_line(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text()
    return ""


def workers_of(pid="self"):
    return [child for child in children_of(pid) if "._workers.child import" in command_line(child)]
