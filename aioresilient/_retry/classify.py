"""Which errors are worth another try, and how long a server asked us to wait.

`rules.py` has the table of the clients' errors.
"""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from aioresilient._retry.chain import causes, class_names
from aioresilient._retry.checks import as_seconds
from aioresilient._retry.errnos import FATAL_ERRNOS, NETWORK_ERRNOS, TRANSIENT_ERRNOS, errnos_of
from aioresilient._retry.replies import TRANSIENT_STATUSES, headers_of, status_of
from aioresilient._retry.rules import RULES, THROTTLING_RULES
from aioresilient._retry.wait_headers import asked_wait
from aioresilient.errors import CircuitOpenError

__all__ = ["TRANSIENT_STATUSES", "RetryAfter", "asked_wait", "is_transient", "server_wait"]

T = TypeVar("T")

# OpenSSL's words, which are all that many clients keep of the error.
_TLS_MISMATCH = (
    r"(?i)certificate.verify.failed|wrong.version.number"
    r"|alert.(bad.certificate|certificate.\w+|handshake.failure|protocol.version|unknown.ca)"
)


class RetryAfter(Exception):
    """Raise this from a retried function to wait `seconds` and try again, whatever `on` says.

    It spends an attempt, and the policy's limits still hold.
    """

    def __init__(self, seconds: float | timedelta) -> None:
        self.seconds = as_seconds("seconds", seconds)
        super().__init__(self.seconds)

    def __str__(self) -> str:
        return f"asked to try again after {self.seconds:g} s"


def is_transient(error: BaseException) -> bool:
    """Whether `error` is likely to pass: a lost connection, a timeout, a 429, a deadlock.

    It knows the errors of the standard library and of the common clients for HTTP, gRPC, clouds,
    databases and brokers. An unknown error is judged by what it was raised `from`, and a group is
    transient if all its errors are. A bad certificate or a full disk never is.
    """
    return bool(_first(_verdict, error)) and not _first(_needs_an_operator, error)


def server_wait(error: BaseException) -> float | None:
    """The seconds that the server behind `error` asked for, if it did."""
    return _first(_wait, error)


def is_throttling(error: BaseException) -> bool:
    """Whether a service has refused the call for being over its quota: a 429, or its like."""
    return bool(_first(_throttles, error))


def is_breaker_refusal(error: BaseException) -> bool:
    """Whether an open breaker is behind `error`, so that the wait that it names is no server's."""
    return bool(_first(_is_refusal, error))


def _first(read: Callable[[BaseException], T | None], error: BaseException) -> T | None:
    """The first answer that `read` gives, of `error` and those that it wraps."""
    for link in causes(error):
        try:
            if (answer := read(link)) is not None:
                return answer
        except Exception:
            continue  # A shape that we do not know must not take the place of the caller's error.
    return None


def _verdict(error: BaseException) -> bool | None:
    if isinstance(error, BaseExceptionGroup):
        return all(is_transient(member) for member in error.exceptions)
    rule = next((RULES[name] for name in class_names(error) if name in RULES), None)
    if (verdict := rule(error) if callable(rule) else rule) is not None:
        return verdict
    if (status := status_of(error)) is not None:
        return status in TRANSIENT_STATUSES
    return bool(errnos_of(error) & (TRANSIENT_ERRNOS | NETWORK_ERRNOS)) or None


def _throttles(error: BaseException) -> bool | None:
    rules = (THROTTLING_RULES[name] for name in class_names(error) if name in THROTTLING_RULES)
    return status_of(error) == 429 or any(rule(error) for rule in rules) or None


def _is_refusal(error: BaseException) -> bool | None:
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_breaker_refusal, error.exceptions))
    return isinstance(error, CircuitOpenError) or None


def _needs_an_operator(error: BaseException) -> bool | None:
    names = class_names(error)
    if "aioresilient.TransientError" in names:
        return False  # The engine has judged it, whatever text it quotes.
    if "ssl.SSLCertVerificationError" in names or errnos_of(error) & FATAL_ERRNOS:
        return True
    # The text of a reply may tell of the server's own connections.
    return (status_of(error) is None and bool(re.search(_TLS_MISMATCH, str(error)))) or None


def _wait(error: BaseException) -> float | None:
    if isinstance(error, BaseExceptionGroup):
        return max(filter(None, map(server_wait, error.exceptions)), default=None)
    seconds = getattr(error, "seconds" if isinstance(error, RetryAfter) else "retry_after", None)
    if isinstance(seconds, int | float) and seconds >= 0:
        return seconds
    return asked_wait(headers_of(error))
