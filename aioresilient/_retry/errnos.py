"""Which errors of a shared file system pass by themselves, and which need an operator."""

import errno
import os
import re

from aioresilient._retry.chain import chain


def _numbers(names: str) -> frozenset[int]:
    """Those of the named errnos that this platform has."""
    return frozenset(getattr(errno, name) for name in names.split() if hasattr(errno, name))


TRANSIENT_ERRNOS = _numbers(
    "EIO ESTALE ENOTCONN ETIMEDOUT ECONNRESET ECONNABORTED EHOSTDOWN EHOSTUNREACH"
    " ENETDOWN ENETUNREACH EAGAIN EBUSY EINTR EREMOTEIO"
)
NETWORK_ERRNOS = _numbers("ECONNREFUSED ENETRESET EPIPE")
"""Transient too, but not failures of storage."""
FATAL_ERRNOS = _numbers("ENOSPC EDQUOT EROFS")

# As Python and pyarrow write it, "[Errno 5]", and as Rust does, "(os error 5)".
_IN_TEXT = r"(?i)\b(?:errno|os error)[ :=]{1,3}([0-9]{1,5})\b"
_KNOWN_BY_WORDS = TRANSIENT_ERRNOS | FATAL_ERRNOS | {errno.ENOENT}


def errnos_of(error: BaseException) -> set[int]:
    """The errno of an `OSError`, or if it has none, those that its text names."""
    if not isinstance(error, OSError):
        return set()
    if isinstance(error.errno, int):
        return {error.errno}  # Its text holds a file name, which may say anything.
    text = str(error)
    if numbers := re.findall(_IN_TEXT, text):
        return set(map(int, numbers))
    named = {number for number in _KNOWN_BY_WORDS if os.strerror(number).lower() in text.lower()}
    if type(error).__module__ != "builtins":
        return named
    # Its class, such as FileNotFoundError, rules out words that belong to another.
    return {number for number in named if isinstance(OSError(number, ""), type(error))}


def is_fatal_storage_error(error: BaseException) -> bool:
    """Whether `error`, or one behind it, says that storage is full, over quota or read-only."""
    return any(errnos_of(link) & FATAL_ERRNOS for link in chain(error))


def is_transient_storage_error(error: BaseException, *, retry_not_found: bool = False) -> bool:
    """Whether `error`, or a cause or context of it, is a transient failure of a shared file system.

    A missing file counts only with `retry_not_found`. A full, over-quota or read-only file system
    anywhere in the chain makes the answer no.
    """
    if is_fatal_storage_error(error):
        return False
    return any(
        errnos_of(link) & TRANSIENT_ERRNOS or (retry_not_found and _is_not_found(link))
        for link in chain(error)
    )


def _is_not_found(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError) or errno.ENOENT in errnos_of(error)
