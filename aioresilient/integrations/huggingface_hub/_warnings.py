"""A warning that would otherwise come once for each file."""

import logging

_given: dict[str, object] = {}


def warn_once(message: str) -> None:
    """Several threads may find the same at once, and `setdefault` lets only one through."""
    if _given.setdefault(message, mine := object()) is mine:
        logging.getLogger("aioresilient").warning("%s", message)
