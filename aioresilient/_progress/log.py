"""The engine's logger."""

import logging

from aioresilient._model.paths import printable

logger = logging.getLogger("aioresilient.transfer")


def log_retry(name: str, error: BaseException, delay: float) -> None:
    logger.info("Retrying %s in %.1f s: %s", name, delay, describe(error))


def describe(error: BaseException) -> str:
    """An error as part of a sentence."""
    return printable(str(error) or type(error).__name__).rstrip(".")
