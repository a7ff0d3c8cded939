"""JSON from servers and editors, within limits."""

import json
from collections import Counter
from itertools import accumulate

from aioresilient._model.limits import (
    MAX_FILES,
    MAX_JSON_BYTES,
    MAX_JSON_CONTAINERS,
    MAX_JSON_DEPTH,
)
from aioresilient.errors import ManifestError

_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_SLICE = 1 << 18


def parse_json(
    data: bytes | str, what: str, *, max_bytes: int = MAX_JSON_BYTES, unique_keys: bool = False
) -> object:
    """Parse `data`, which `what` names in errors. With `unique_keys`, no key may repeat."""
    try:
        text = decode_text(data, what, max_bytes=max_bytes)
        _check_structure(text, what)
        return json.loads(text, object_pairs_hook=_unique if unique_keys else None)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ManifestError(f"{what} is not valid JSON at {where}: {_reason(error)}") from None
    except KeyError as error:
        key = error.args[0]
        raise ManifestError(f"{what} has {key!r:.80} twice in one object; keep one") from None
    except ValueError:
        raise ManifestError(f"{what} holds a number with too many digits") from None
    except MemoryError:
        raise ManifestError(f"{what} does not fit in memory; allow this process more") from None


def _reason(error: json.JSONDecodeError) -> str:
    """The parser says what it expected, which hides the two most common mistakes."""
    before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 2]
    if found.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove it"
    if before.endswith(",") and found.startswith(("]", "}")):
        return "there is a trailing comma before it; remove that"
    return error.msg.removesuffix(" at").removesuffix(" starting")


def decode_text(data: bytes | str, what: str, *, max_bytes: int) -> str:
    """The text of a file, without its byte order mark."""
    if len(data) > max_bytes:
        raise ManifestError(f"{what} is larger than the limit of {max_bytes >> 20} MiB")
    if isinstance(data, str):
        return data.removeprefix("\ufeff")
    try:
        return data.decode(json.detect_encoding(data))  # As `json.loads` does for bytes.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ManifestError(f"{what} is not UTF-8 at line {line}; save it as UTF-8") from None


def _check_structure(text: str, what: str) -> None:
    """Measure before parsing: the parser recurses, and a raised recursion limit lets it crash."""
    raw = text.encode("utf-8", "replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = raw.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    depth = quoted = containers = 0
    for start in range(0, len(marks), _SLICE):
        pieces = marks[start : start + _SLICE].split(b'"')
        brackets = b"".join(pieces[quoted::2])
        depths = list(accumulate(map(_STEP.__getitem__, brackets), initial=depth))
        if max(depths) > MAX_JSON_DEPTH:
            raise ManifestError(f"{what} is nested more than {MAX_JSON_DEPTH} levels deep")
        containers += brackets.count(b"[") + brackets.count(b"{")
        if containers > MAX_JSON_CONTAINERS:
            raise ManifestError(
                f"{what} has more lists and objects than {MAX_FILES:,} files need, "
                "which is the limit"
            )
        depth, quoted = depths[-1], (quoted + len(pieces) - 1) % 2


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields
