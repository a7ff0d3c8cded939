"""The engine's threads. No thread is started before it is needed.

The pools are kept apart so that a slow disk cannot hold up the journals, nor a hung source the
destination.
"""

import os

from aioresilient._tasks.threads import ThreadPool

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2


class WriteThreads:
    """The first files each get one thread to themselves, and any more share the rest.

    Linux lets one buffered write into a file at a time, and threads that wait for that spin.
    """

    def __init__(self) -> None:
        self._shared = ThreadPool("write", 8)
        self._free = [ThreadPool("write", 1) for _ in range(8)]
        self._assigned: dict[object, ThreadPool] = {}

    def acquire(self, file: object) -> ThreadPool:
        if self._free:
            self._assigned[file] = self._free.pop()
        return self._assigned.get(file, self._shared)

    def release(self, file: object, *, maybe_stuck: bool) -> None:
        if thread := self._assigned.pop(file, None):
            self._free.append(ThreadPool("write", 1) if maybe_stuck else thread)


write_threads = WriteThreads()
hash_threads = ThreadPool("hash", min(16, 2 * _CORES))
journal_threads = ThreadPool("journal", 4)
read_threads = ThreadPool("read", 32)
"""For sources on this machine."""
disk_threads = ThreadPool("disk", 16)
"""For all other blocking work."""
