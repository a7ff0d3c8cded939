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


def max_rate() -> str | None:
    return os.environ.get("AIORESILIENT_MAX_RATE", "").strip() or None
