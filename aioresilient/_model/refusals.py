"""Refusals that give no reason, such as a bare 403. They may mean "too many requests"."""

from typing import TypeVar

from aioresilient.errors import TransferError

E = TypeVar("E", bound=TransferError)

_MARK = "_unexplained"


def unexplained(error: E) -> E:
    """Mark it. A subclass would change the name that users see."""
    setattr(error, _MARK, True)
    return error


def is_unexplained(error: Exception) -> bool:
    return hasattr(error, _MARK)
