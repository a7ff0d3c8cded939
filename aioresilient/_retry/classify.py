"""Which errors are worth another try, and how long a server asked us to wait.

The HTTP clients' errors are known by name and shape, so that none of them is imported.
"""

import re
import time
from typing import Any, Protocol

from aioresilient._retry.chain import causes
from aioresilient._retry.checks import check_number
from aioresilient._retry.errnos import FATAL_ERRNOS, TRANSIENT_ERRNOS, errnos_of
from aioresilient.errors import CircuitOpenError, TransferError

TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529})
"""520 to 524 are Cloudflare's forms of 502 and 504, and 529 is some APIs' "overloaded"."""

# By top-level package and class. The nearest class in an error's MRO decides.
_VERDICTS = {
    "builtins.ConnectionError": True,
    "builtins.TimeoutError": True,
    "asyncio.IncompleteReadError": True,
    "http.IncompleteRead": True,
    "socket.gaierror": True,
    "ssl.SSLEOFError": True,
    "ssl.SSLZeroReturnError": True,
    "aiohttp.ClientConnectionError": True,
    "aiohttp.ClientPayloadError": True,
    "aiohttp.ServerFingerprintMismatch": False,
    "requests.ChunkedEncodingError": True,
    "requests.ConnectionError": True,
    "requests.Timeout": True,
    "huggingface_hub.EgressLimitError": False,
    "huggingface_hub.OfflineModeIsEnabled": False,
    **{
        f"{package}.{name}": True
        for package in ("httpx", "httpx2")
        for name in ("NetworkError", "ProxyError", "RemoteProtocolError", "TimeoutException")
    },
}
_BAD_CERTIFICATE = "ssl.SSLCertVerificationError"


class RetryAfter(Exception):
    """Raise this from a retried function to wait `seconds` and try again, whatever `on` says.

    It spends an attempt, and the policy's limits still hold.
    """

    def __init__(self, seconds: float) -> None:
        check_number("seconds", seconds)
        super().__init__(seconds)
        self.seconds = seconds

    def __str__(self) -> str:
        return f"asked to try again after {self.seconds:g} s"


class Headers(Protocol):
    def get(self, name: str, /) -> str | None: ...


def is_transient(error: BaseException) -> bool:
    """Whether `error` is likely to pass: a lost connection, a timeout, a 429 or 503, an `EIO`.

    It knows the errors of the standard library, httpx, httpx2, aiohttp, requests and
    huggingface_hub. An unknown error is judged by what it was raised `from`, and a group is
    transient if all its errors are. A bad certificate or a full disk never is.
    """
    if any(_needs_an_operator(link) for link in causes(error)):
        return False
    verdicts = (_verdict(link) for link in causes(error))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _needs_an_operator(error: BaseException) -> bool:
    return _BAD_CERTIFICATE in _class_names(error) or bool(errnos_of(error) & FATAL_ERRNOS)


def _verdict(error: BaseException) -> bool | None:
    """What `error` itself says, or None if only its cause can tell."""
    if isinstance(error, TransferError | CircuitOpenError):
        return False  # The engine has retried already, and an open circuit is there to fail fast.
    if isinstance(error, RetryAfter):
        return True
    if isinstance(error, BaseExceptionGroup):
        return all(is_transient(member) for member in error.exceptions)
    for name in _class_names(error):
        if name in _VERDICTS:
            return _VERDICTS[name]
    if (status := _status(error)) is not None:
        return status in TRANSIENT_STATUSES
    return True if errnos_of(error) & TRANSIENT_ERRNOS else None


def _class_names(error: BaseException) -> list[str]:
    return [f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__]


def _response(error: BaseException) -> Any:
    """What has the status and headers: aiohttp's and urllib's errors carry them themselves."""
    response = getattr(error, "response", None)
    return error if response is None else response  # A failed response of requests is falsy.


def _status(error: BaseException) -> int | None:
    response = _response(error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    return status if isinstance(status, int) and 300 <= status < 600 else None


def server_wait(error: BaseException) -> float | None:
    """The seconds that the server behind `error` asked for, if it did."""
    for link in causes(error):
        if isinstance(link, BaseExceptionGroup):
            return max(filter(None, map(server_wait, link.exceptions)), default=None)
        seconds = getattr(link, "seconds" if isinstance(link, RetryAfter) else "retry_after", None)
        if isinstance(seconds, int | float) and seconds >= 0:
            return seconds
        headers: Any = getattr(_response(link), "headers", None)
        if hasattr(headers, "items"):
            lowered = {str(name).lower(): str(value) for name, value in headers.items()}
            if (seconds := asked_wait(lowered)) is not None:
                return seconds
    return None


def asked_wait(headers: Headers) -> float | None:
    """The longest wait that `Retry-After` or a spent `RateLimit` asks for. Nonsense is ignored."""
    waits = _spent_limits(headers.get("ratelimit") or "")
    retry_after = (headers.get("retry-after") or "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        waits.append(float(retry_after))
    elif (until := _timestamp(retry_after)) is not None:
        # Against the server's own clock where it tells it, since ours may be off.
        waits.append(max(0.0, until - (_timestamp(headers.get("date")) or time.time())))
    return max(waits, default=None)


def _spent_limits(header: str) -> list[float]:
    """The `t` of each item such as `"api";r=0;t=55` that has no requests left."""
    items = (dict(re.findall(r"\b([rt])=([0-9]+)", item)) for item in header.split(","))
    return [float(item["t"]) for item in items if item.get("r") == "0" and "t" in item]


def _timestamp(date: str | None) -> float | None:
    if not date:
        return None
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

    try:
        parts = parsedate_tz(date)
        return None if parts is None else mktime_tz(parts)
    except (ValueError, OverflowError):
        return None
