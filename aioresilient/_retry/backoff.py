"""Capped exponential waits, with jitter."""

import os
from dataclasses import dataclass

from aioresilient._retry.checks import check_number


@dataclass(frozen=True, slots=True, kw_only=True)
class Backoff:
    """Waits that start at `initial` seconds and grow by `multiplier`, up to `maximum`.

    Each is then shortened by a random share of up to `jitter`: 0.5 waits between half and all of
    it, 1 is "full jitter", and 0 is exact. The cap comes first, so capped waits still differ.
    """

    initial: float = 0.1
    maximum: float = 30.0
    multiplier: float = 2.0
    jitter: float = 0.5

    def __post_init__(self) -> None:
        check_number("initial", self.initial)
        check_number("maximum", self.maximum)
        check_number("multiplier", self.multiplier, least=1)
        check_number("jitter", self.jitter, most=1)
        if self.maximum < self.initial:
            raise ValueError(
                f"maximum ({self.maximum}) is below initial ({self.initial}), so set both."
            )


def wait_after(failures: int, backoff: Backoff, chance: float) -> float:
    """The wait after `failures` failures in a row, for a `chance` from 0 to 1."""
    if not failures or not backoff.initial:
        return 0.0
    try:
        grown = backoff.initial * float(backoff.multiplier) ** (failures - 1)
    except OverflowError:
        grown = backoff.maximum
    return min(grown, backoff.maximum) * (1 - backoff.jitter * chance)


def draw() -> float:
    """A random number from 0 to 1.

    Not from `random`: every rank of a training job seeds that alike, so all would retry in step,
    and drawing from it would make the job's own numbers depend on the network.
    """
    return int.from_bytes(os.urandom(6)) / 2**48
