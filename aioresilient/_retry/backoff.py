"""Capped exponential waits, with jitter."""

import os
from dataclasses import dataclass
from datetime import timedelta

from aioresilient._retry.checks import as_seconds, check_number


@dataclass(frozen=True, slots=True, kw_only=True, init=False)
class Backoff:
    """Waits that start at `initial` seconds and grow by `multiplier`, up to `maximum`.

    Each is then shortened by a random share of up to `jitter`: 0.5 waits between half and all of
    it, 1 is "full jitter", and 0 is exact. The cap comes first, so capped waits still differ.
    """

    initial: float = 0.1
    maximum: float = 30.0
    multiplier: float = 2.0
    jitter: float = 0.5

    def __init__(
        self,
        *,
        initial: float | timedelta = initial,
        maximum: float | timedelta = maximum,
        multiplier: float = multiplier,
        jitter: float = jitter,
    ) -> None:
        initial, maximum = as_seconds("initial", initial), as_seconds("maximum", maximum)
        check_number("multiplier", multiplier, least=1)
        check_number("jitter", jitter, most=1)
        if maximum < initial:
            raise ValueError(f"maximum ({maximum}) is below initial ({initial}), so set both.")
        object.__setattr__(self, "initial", initial)
        object.__setattr__(self, "maximum", maximum)
        object.__setattr__(self, "multiplier", multiplier)
        object.__setattr__(self, "jitter", jitter)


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
