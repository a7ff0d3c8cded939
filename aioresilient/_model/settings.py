"""What holds for all of a client's calls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from aioresilient._retry import Backoff, Retry

DEFAULT_CONNECTIONS = 128
DEFAULT_POLICY = Retry(attempts=None, timeout=120.0, backoff=Backoff(initial=0.1, maximum=10.0))
"""To the engine, `attempts` and `timeout` count from the last new byte."""


@dataclass(frozen=True, slots=True, kw_only=True)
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
    keep_idle: bool = False
    """Connections stay open for a moment after the last call has succeeded, for the next one."""
    silence: float = 4.0
    """Seconds after which a silent connection is first replaced. Each time, the wait doubles."""
    first_answer: float = 15.0
    """Seconds after which a host that has never answered is given up."""
    transient_statuses: frozenset[int] = frozenset()
    """HTTP statuses to retry beside the usual ones."""
