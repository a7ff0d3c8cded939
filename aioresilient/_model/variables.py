"""The variables that set defaults for a whole fleet. Each call reads them when it starts."""

import os
import re

_TRUE = ("1", "on", "yes", "true")
_FALSE = ("", "0", "off", "no", "false")


def mirrors() -> tuple[str, ...]:
    listed = re.split(r"[,\n]", os.environ.get("AIORESILIENT_MIRRORS", ""))
    return tuple(filter(None, map(str.strip, listed)))


def prefer_mirrors() -> bool:
    text = os.environ.get("AIORESILIENT_PREFER_MIRRORS", "").strip().lower()
    if text not in _TRUE + _FALSE:
        raise ValueError("AIORESILIENT_PREFER_MIRRORS must be 1 or 0.")
    return text in _TRUE


def workers() -> int | None:
    text = os.environ.get("AIORESILIENT_WORKERS", "").strip().lower()
    if text and text not in _FALSE and not text.isdecimal():
        raise ValueError("AIORESILIENT_WORKERS must be a number of processes, or 0.")
    return (0 if text in _FALSE else int(text)) if text else None


def max_rate() -> str | None:
    return os.environ.get("AIORESILIENT_MAX_RATE", "").strip() or None
