"""The engine's logger."""

import logging

from aioresilient._model.paths import printable

logger = logging.getLogger("aioresilient.transfer")


def describe(error: BaseException) -> str:
    """An error as part of a sentence."""
    return printable(str(error) or type(error).__name__).rstrip(".")
