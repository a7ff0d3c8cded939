"""Durations as people type them: `90`, `5m`, `1h30m`, `30 days`."""

import math
import re

import click

_DAY = 86400
_SECONDS_IN = {
    name: seconds
    for names, seconds in {
        "ms": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": _DAY,
        "w week weeks": 7 * _DAY,
        "mo month months": 30 * _DAY,
        "y year years": 365 * _DAY,
    }.items()
    for name in names.split()
}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) ?([A-Za-z]+) ?"


def duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """In seconds, which is also what a bare number means."""
    if text is None:
        return None
    try:
        seconds = _with_units(text) or float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise click.BadParameter("it must be a positive number of seconds, or such as 5m or 1h30m")
    return seconds


def age(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """It needs a unit, since `30` is more likely meant as days than as seconds."""
    if text is None:
        return None
    if (seconds := _with_units(text)) is None:
        raise click.BadParameter(f"{text!r} is not an age; give a unit, as in 30d or 12h")
    return seconds


def _with_units(text: str) -> float | None:
    if not re.fullmatch(f"(?:{_PART})+", text.strip()):
        return None
    parts = re.findall(_PART, text)
    # To some tools `M` is months, and to others minutes.
    if any(unit == "M" or unit.lower() not in _SECONDS_IN for _, unit in parts):
        return None
    return sum(float(number) * _SECONDS_IN[unit.lower()] for number, unit in parts)
