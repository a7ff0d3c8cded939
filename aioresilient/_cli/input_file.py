"""`--input-file`: a list of sources, one a line, with the additions that aria2's lists have."""

import json
import re
from typing import Any

from aioresilient._model.digest import HEX_DIGITS
from aioresilient._model.limits import MAX_FILES, MAX_MANIFEST_BYTES
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import quoted
from aioresilient._model.urls import file_name, scheme_of
from aioresilient.errors import ManifestError

_OPTION = re.compile(r"\s+([a-z][a-z0-9-]*)=(.*)")
_OPTIONS = ("out", "dir", "checksum")
_COMMENT = re.compile(r"\s#(?:\s.*)?$")
_SECOND_URL = re.compile(r" [a-z0-9]+://", re.IGNORECASE)

Item = tuple[int, list[str], dict[str, str]]
"""A line's number, its URLs and the options below it."""


def parse_input_file(data: bytes) -> tuple[str, ...] | Manifest:
    """The sources, or one manifest if any line has mirrors or options, which only that can hold."""
    items = _items(_text(data))
    if not items:
        raise ManifestError("the input file lists nothing; put one URL on each line")
    if len(items) > MAX_FILES:
        raise ManifestError(f"the input file lists more than {MAX_FILES:,} URLs; split it")
    if not any(options or len(urls) > 1 for _, urls, options in items):
        return tuple(dict.fromkeys(urls[0] for _, urls, _ in items))
    files = dict.fromkeys(json.dumps(_file(*item)) for item in items)
    try:
        return Manifest.from_json(f'{{"files": [{",".join(files)}]}}')
    except ManifestError as error:
        raise ManifestError(f"the input file is refused: {error}") from None


def _text(data: bytes) -> str:
    if len(data) > MAX_MANIFEST_BYTES:
        raise ManifestError(f"the input file has over {MAX_MANIFEST_BYTES >> 20} MiB; split it")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ManifestError("the input file is not UTF-8 text; save it as that") from None


def _items(text: str) -> list[Item]:
    items: list[Item] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if option := _OPTION.fullmatch(line.rstrip()):
            if option[1] not in _OPTIONS:
                raise _refusal(number, f"has {quoted(option[1])}; use only out, dir and checksum")
            if not items:
                raise _refusal(number, "has an option before any URL; put it below its URL")
            value = option[2].strip()
            if items[-1][2].setdefault(option[1], value) != value:
                raise _refusal(number, f"gives {option[1]} a second time; keep one")
        else:
            items.append((number, _urls(number, line), {}))
    return items


def _urls(number: int, line: str) -> list[str]:
    """A space may be part of a name, so only a tab separates two."""
    if line.startswith(tuple(f"{name}=" for name in _OPTIONS)):
        raise _refusal(number, "has an option at its start; indent it")
    urls = list(filter(None, map(str.strip, _COMMENT.sub("", line).split("\t"))))
    if any(map(_SECOND_URL.search, urls)):
        raise _refusal(number, "has several URLs; give each a line, or put a tab before a mirror")
    return urls


def _file(number: int, urls: list[str], options: dict[str, str]) -> dict[str, Any]:
    if not all(scheme_of(url) or url.startswith(("/", "./", "../")) for url in urls):
        raise _refusal(number, "is no URL; a list with options or mirrors takes only files' URLs")
    folder = options.get("dir", "").removeprefix("./").rstrip("/")
    name = options.get("out") or file_name(urls[0])
    fields: dict[str, Any] = {
        "path": name if folder in ("", ".") else f"{folder}/{name}",
        "urls": urls,
    }
    if "checksum" in options:
        kind, _, value = options["checksum"].partition("=")
        if (algorithm := kind.lower().replace("-", "")) not in HEX_DIGITS:
            raise _refusal(number, "has an unknown checksum; use sha-256, sha-512, sha-1 or md5")
        fields[algorithm] = value
    return fields


def _refusal(number: int, problem: str) -> ManifestError:
    return ManifestError(f"line {number:,} of the input file {problem}")
