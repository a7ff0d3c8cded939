"""The headers in which a server asks for a wait."""

import re
import time
from typing import Protocol

GRPC_PUSHBACK = "grpc-retry-pushback-ms"
_IN_MILLISECONDS = ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after", GRPC_PUSHBACK)
_UNIX_TIME = 1e9
"""A reset above this is a moment, as GitHub sends it, and not a wait of 31 years."""


class Headers(Protocol):
    def get(self, name: str, /) -> str | None: ...


def asked_wait(headers: Headers) -> float | None:
    """The seconds that the headers ask for, if they do. Nonsense is ignored."""
    named = _retry_after(headers)
    waits = [_reset(headers) if named is None else named, *_spent_limits(headers)]
    return max((wait for wait in waits if wait is not None), default=None)


def _retry_after(headers: Headers) -> float | None:
    for name in _IN_MILLISECONDS:  # First, since a `Retry-After` beside one has been rounded.
        if (milliseconds := _number(headers.get(name))) is not None:
            return milliseconds / 1000
    value = headers.get("retry-after")
    moment = _timestamp(value) if (seconds := _number(value)) is None else None
    return seconds if moment is None else _until(moment, headers)


def _reset(headers: Headers) -> float | None:
    """`RateLimit-Reset` comes on every reply, so it asks for nothing while requests remain."""
    for prefix in ("ratelimit", "x-ratelimit", "x-rate-limit"):
        reset = _number(headers.get(f"{prefix}-reset"))
        if reset is not None and not _number(headers.get(f"{prefix}-remaining")):
            if reset < _UNIX_TIME:
                return reset
            return _until(reset if reset < _UNIX_TIME * 1000 else reset / 1000, headers)
    return None


def _spent_limits(headers: Headers) -> list[float]:
    """The wait of each spent item of `RateLimit`, such as `"api";r=0;t=55`."""
    header = headers.get("ratelimit") or ""
    if older := re.search(r"\bremaining=0\s*,\s*reset=([0-9]+)", header):  # The draft's 7th form.
        return [float(older[1])]
    items = (dict(re.findall(r"\b([rt])=([0-9]+)", item)) for item in header.split(","))
    return [float(item["t"]) for item in items if item.get("r") == "0" and "t" in item]


def _until(moment: float, headers: Headers) -> float:
    """Against the server's own clock where it tells it, since ours may be off."""
    return max(0.0, moment - (_timestamp(headers.get("date")) or time.time()))


def _number(value: str | None) -> float | None:
    return float(value) if value and re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?\s*", value) else None


def _timestamp(date: str | None) -> float | None:
    if not date:
        return None
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and seldom needed.

    try:
        parts = parsedate_tz(date)
        return None if parts is None else mktime_tz(parts)
    except (ValueError, OverflowError):
        return None
