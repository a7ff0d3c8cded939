"""How contended this interpreter is, and how many cores this process may still use."""

import contextlib
import os
import sys
import time

_SAMPLES = 3
_NAP = 0.0001
"""Long enough for a thread that waits for the GIL to wake and take it."""


def is_starved() -> bool:
    """Whether another thread keeps the GIL for as long as it may, each time that it gets it.

    Every system call then costs a wait of 5 ms, and TLS makes one for each 16 KiB.
    """
    for _ in range(_SAMPLES):
        since = time.monotonic()
        time.sleep(_NAP)
        if time.monotonic() - since < 0.8 * max(sys.getswitchinterval(), 0.001):
            return False
    return True


class ThreadLoad:
    """The share of one core that this thread has used, between one reading and the next."""

    def __init__(self) -> None:
        self._last = time.monotonic(), time.thread_time()

    def read(self) -> float:
        before, self._last = self._last, (time.monotonic(), time.thread_time())
        return (self._last[1] - before[1]) / max(self._last[0] - before[0], 1e-6)


def allowed_cores() -> float:
    """By this process's affinity, and by its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *filter(None, map(_quota, _quota_files()))])


def _quota_files() -> list[tuple[str, ...]]:
    """Of cgroup v1, and of our cgroup v2 and each one above it."""
    files: list[tuple[str, ...]] = [
        ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us")
    ]
    parts = _read("/proc/self/cgroup").partition("0::")[2].strip().rstrip("/").split("/")
    above = ("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    return files + [(f"/sys/fs/cgroup{group}/cpu.max",) for group in above]


def _quota(files: tuple[str, ...]) -> float | None:
    match " ".join(map(_read, files)).split():
        case [quota, period] if quota.isdigit():
            return int(quota) / int(period)
    return None


def idle_cores() -> float:
    """How many of the machine's cores have nothing to do now. It blocks for a moment."""
    before, since = _idle_seconds(), time.monotonic()
    if before is None:
        return (os.cpu_count() or 1) - os.getloadavg()[0]
    time.sleep(0.1)
    return ((_idle_seconds() or before) - before) / (time.monotonic() - since)


def _idle_seconds() -> float | None:
    fields = _read("/proc/stat").split(maxsplit=6)
    return (int(fields[4]) + int(fields[5])) / os.sysconf("SC_CLK_TCK") if fields else None


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read()
    return ""
