"""What holds for all of a client's calls."""

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

from aioresilient._model.record import record
from aioresilient._retry import Backoff, Retry

DEFAULT_CONNECTIONS = 128
_BACKOFF = Backoff(initial=0.1, maximum=10.0, multiplier=1.5)
"""A wait is then about half as long as the outage so far, so a short one ends soon for us too."""
DEFAULT_POLICY = Retry(attempts=None, timeout=120.0, backoff=_BACKOFF)
"""To the engine, `attempts` and `timeout` count from the last new byte."""


@record(kw_only=True)
class Timeouts:
    """The engine's own times, in seconds. No option sets them, but tests shorten them."""

    read: float = 4.0
    """After which a silent connection is first replaced. Each time, the wait doubles."""
    first_reply: float = 15.0
    """After which a host that has never accepted a connection is given up."""
    failover: float = 5.0
    """Without progress, after which a file goes on to a mirror that was not being asked."""
    comparison: float = 1.5
    """That one call's downloads may wait in vain to learn what other versions share with them."""
    checkpoint: float = 0.1
    """Between the entries of a journal."""
    heartbeat: float = 1.0
    """Between the signs to other processes that a partial file's owner is alive."""
    foreign_lock: float = 30.0
    """To wait for huggingface_hub, which keeps no journal, and writes only every 10 MiB."""
    idle_lock: float = 900.0
    """To wait for a process that is alive but gains no byte: more than a server may ask for."""


@record(kw_only=True)
class Settings:
    token: str | bool | None = field(default=None, repr=False)
    """For the Hub's endpoint. None looks where huggingface_hub does, and False sends none."""
    endpoint: str | None = None
    headers: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    """By origin."""
    buckets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    connections: int = DEFAULT_CONNECTIONS
    max_rate: float | None = None
    policy: Retry = DEFAULT_POLICY
    transport: Callable[[], Any] | None = None
    timeouts: Timeouts = Timeouts()
    transient_statuses: frozenset[int] = frozenset()
    """HTTP statuses to retry beside the usual ones."""
