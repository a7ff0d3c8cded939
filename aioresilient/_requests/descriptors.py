"""How many connections and files the process has descriptors for, over all of its clients."""

import errno
import os
import resource
from collections import Counter
from time import monotonic

CONNECTION = "connection"
_KINDS = {CONNECTION: (4, 1), "small": (6, 1), "large": (24, 3), "unsized": (24, 1)}
"""For each: one in how many descriptors it may number, and the fewest that one of them holds.

A small file holds two at most and any other three, so a sixth is left to the program.
"""
_COUNT_EVERY = 0.25
_LISTED_PER_SECOND = 10_000
"""The more descriptors there are to count, the less often that is done."""


class DescriptorBudget:
    """What the rest of the program has not taken, as of a moment ago."""

    def __init__(self) -> None:
        self.in_use: Counter[str] = Counter()
        self._available = 0
        self._count_at = 0.0

    def share(self, kind: str) -> int:
        if (now := monotonic()) >= self._count_at:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            limit = limit if limit > 0 else 1 << 20
            taken = _count_open(limit)
            ours = sum(count * _KINDS[each][1] for each, count in self.in_use.items())
            self._available = limit - max(0, taken - ours)
            self._count_at = now + max(_COUNT_EVERY, taken / _LISTED_PER_SECOND)
        return self._available // _KINDS[kind][0]

    def forget(self) -> None:
        self.in_use.clear()
        self._count_at = 0.0


def _count_open(limit: int) -> int:
    try:
        return len(os.listdir("/dev/fd"))
    except OSError as error:
        return limit if error.errno == errno.EMFILE else 0


descriptors = DescriptorBudget()
os.register_at_fork(after_in_child=descriptors.forget)
