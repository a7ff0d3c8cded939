"""The defaults, read from the environment at each call."""

import functools
import logging
import math
import os

logger = logging.getLogger("aioresilient.storage")

_PREFIXES = ("AIORESILIENT_STORAGE_RETRY_", "LABVLA_STORAGE_RETRY_")


def storage_retry_enabled() -> bool:
    """False if `AIORESILIENT_STORAGE_RETRY_ENABLE` is 0, false, no or off."""
    setting = _find("ENABLE")
    return setting is None or setting[1].lower() not in ("0", "false", "no", "off")


def default_total_seconds() -> float:
    """`AIORESILIENT_STORAGE_RETRY_TOTAL_SECONDS`, or 1,800."""
    return _seconds("TOTAL_SECONDS", 1800.0)


def default_initial_sleep_seconds() -> float:
    """`AIORESILIENT_STORAGE_RETRY_INITIAL_SLEEP`, or 1."""
    return _seconds("INITIAL_SLEEP", 1.0)


def default_max_sleep_seconds() -> float:
    """`AIORESILIENT_STORAGE_RETRY_MAX_SLEEP`, or 30."""
    return _seconds("MAX_SLEEP", 30.0)


def default_not_found_seconds() -> float:
    """`AIORESILIENT_STORAGE_RETRY_NOT_FOUND_SECONDS`, or 0."""
    return _seconds("NOT_FOUND_SECONDS", 0.0)


def _find(suffix: str) -> tuple[str, str] | None:
    """The name and text of the first variable with this suffix that is not blank."""
    for prefix in _PREFIXES:
        if text := os.environ.get(prefix + suffix, "").strip():
            return prefix + suffix, text
    return None


def _seconds(suffix: str, default: float) -> float:
    setting = _find(suffix)
    return default if setting is None else _parse(*setting, default)


@functools.lru_cache  # A DataLoader comes here for every sample, and one warning is enough.
def _parse(name: str, text: str, default: float) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if 0 <= seconds < math.inf:
        return seconds
    logger.warning("%s=%r is not a number of seconds; using %g.", name, text, default)
    return default
