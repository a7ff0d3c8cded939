"""Logins from `.netrc`, read as curl reads it.

Python's `netrc` refuses the whole file for a comment after a blank line, for a keyword of another
program, such as git's `protocol`, and for a byte that is not UTF-8.
"""

import os
import re

from aioresilient._http.address import Login
from aioresilient._model.paths import quoted
from aioresilient.errors import AccessDeniedError

_WORD = rb'"(?:\\.|[^"\\])*"|\S+'
_ITEM = (
    rb"(?is)#[^\n]*"
    rb"|macdef\s.*?(?:\n\s*\n|\Z)"
    rb"|(machine|login|user|password|account)\s+(%b)"
    rb"|(%b)" % (_WORD, _WORD)
)
"""A comment, a macro, a keyword with its value, or any other word."""


def netrc_login(host: str, use_default: bool) -> Login | None:
    """The `default` entry is not for a host that only a redirect has named."""
    path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
    try:
        with open(path, "rb") as file:
            data = file.read()
        if b"\0" in data:
            raise OSError(0, "it is not UTF-8")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise AccessDeniedError(
            f"{host} asks for a login, and {quoted(path)} cannot be read ({error.strerror}); "
            "write 'machine HOST login USER password PASSWORD' in it, as UTF-8"
        ) from None
    entries = _entries(data.removeprefix("\ufeff".encode()))
    entry = entries.get(host.encode()) or (entries.get(None) if use_default else None)
    if not entry:
        return None
    return entry.get(b"login", entry.get(b"user", b"")), entry.get(b"password", b"")


def _entries(data: bytes) -> dict[bytes | None, dict[bytes, bytes]]:
    """By host, and the default under None. Of two for one host, the first counts."""
    entries: dict[bytes | None, dict[bytes, bytes]] = {}
    entry: dict[bytes, bytes] = {}
    for keyword, value, word in re.findall(_ITEM, data):
        if keyword.lower() == b"machine":
            entries.setdefault(_unquoted(value).lower(), entry := {})
        elif word.lower() == b"default":
            entries.setdefault(None, entry := {})
        elif keyword:
            entry[keyword.lower()] = _unquoted(value)
    return entries


def _unquoted(word: bytes) -> bytes:
    is_quoted = len(word) > 1 and word.startswith(b'"') and word.endswith(b'"')
    return re.sub(rb"\\(.)", rb"\1", word[1:-1]) if is_quoted else word
