"""The retry combinator.

`decision` says whether and how long to wait, and does no I/O. A `Run` holds the state of one call
and asks it. The blocking loop, the async loop, streams and the block form only make attempts, and
leave what happens between those to `between`. The modules' order is a contract in pyproject.toml.
"""

from aioresilient._retry.backoff import Backoff
from aioresilient._retry.breaker import CircuitBreaker
from aioresilient._retry.budget import RetryBudget
from aioresilient._retry.classify import TRANSIENT_STATUSES, RetryAfter, asked_wait, is_transient
from aioresilient._retry.clock import now
from aioresilient._retry.errnos import is_fatal_storage_error, is_transient_storage_error
from aioresilient._retry.limit import RateLimit
from aioresilient._retry.policy import Retry, retry
from aioresilient._retry.progress import Retryable, as_outer, call_while_progressing
from aioresilient._retry.report import RetryEvent

__all__ = [
    "TRANSIENT_STATUSES",
    "Backoff",
    "CircuitBreaker",
    "RateLimit",
    "Retry",
    "RetryAfter",
    "RetryBudget",
    "RetryEvent",
    "Retryable",
    "as_outer",
    "asked_wait",
    "call_while_progressing",
    "is_fatal_storage_error",
    "is_transient",
    "is_transient_storage_error",
    "now",
    "retry",
]
