"""The JSON form of a manifest, which docs/manifests.md describes."""

import json
import logging
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

from aioresilient._model.digest import HEX_DIGITS, Digest
from aioresilient._model.entry import Entry
from aioresilient._model.json_text import parse_json
from aioresilient._model.limits import MAX_FILES, MAX_MANIFEST_BYTES
from aioresilient._model.location import locked_to, parse_mirror
from aioresilient._model.paths import printable, quoted
from aioresilient._model.urls import (
    file_name,
    join,
    redact,
    scheme_of,
    without_secrets,
    without_signature,
)
from aioresilient.errors import ManifestError

T = TypeVar("T")
Fields = dict[str, object]

FORMAT_VERSION = 1
_TOP_FIELDS = dict.fromkeys(["format_version", "name", "source", "base", "files"]).keys()
_FILE_FIELDS = dict.fromkeys(
    ["path", "url", "urls", "size", *HEX_DIGITS, "version", "optional", "split"]
).keys()
_REF = "/#ref="
"""The ref is written after the source, since earlier releases refuse a field that they do not know.
To them it is part of the path, so they still see the repository and the commit."""
_EXPECTED = {str: "text in quotes", int: "a whole number", bool: "true or false", list: "a list"}
_encode = json.JSONEncoder(ensure_ascii=False).encode


def read_manifest(data: bytes | str) -> tuple[list[Entry], str | None, str | None, str | None]:
    """The files, name, source and ref of a manifest."""
    top = parse_json(data, "the manifest", max_bytes=MAX_MANIFEST_BYTES, unique_keys=True)
    if not isinstance(top, dict):
        raise ManifestError('the manifest must be a JSON object, such as {"files": [...]}')
    try:
        _check_version(top)
        _check_fields(top, _TOP_FIELDS)
        name, source = _get(top, "name", str), _get(top, "source", str)
        bases, items = _urls(top, "base"), _get(top, "files", list)
        if items is None:
            raise ManifestError('a "files" list is needed')
        if len(items) > MAX_FILES:
            raise ManifestError(f"more than {MAX_FILES:,} files are listed; split it")
    except ManifestError as error:
        raise ManifestError(f"in the manifest, {error}") from None
    return list(_entries(items, bases)), name, *_split_ref(source)


def _split_ref(text: str | None) -> tuple[str | None, str | None]:
    source, found, ref = (text or "").rpartition(_REF)
    return (source, ref) if found and locked_to(source) else (text, None)


def _check_version(top: Fields) -> None:
    version = _get(top, "format_version", int)
    if version is not None and version > FORMAT_VERSION:
        raise ManifestError(
            f'"format_version" is {version!s:.20}, but this release reads up to {FORMAT_VERSION}; '
            "upgrade aioresilient"
        )
    if version is not None and version < 1:
        raise ManifestError('"format_version" must be 1 or more')


def _entries(items: list[object], bases: tuple[str, ...]) -> Iterator[Entry]:
    for index, item in enumerate(items):
        try:
            yield _entry({"path": item} if isinstance(item, str) else item, bases)
        except ManifestError as error:
            path = item.get("path") if isinstance(item, dict) else item
            named = f" ({quoted(path)})" if isinstance(path, str) else ""
            raise ManifestError(f"in the manifest's files[{index}]{named}, {error}") from None


def _entry(fields: object, bases: tuple[str, ...]) -> Entry:
    if not isinstance(fields, dict):
        raise ManifestError('an object is needed, such as {"path": "...", "url": "..."}')
    _check_fields(fields, _FILE_FIELDS)
    urls = _urls(fields, "url") + _urls(fields, "urls")
    path = _get(fields, "path", str)
    if path is None:
        hint = f', such as "{printable(file_name(urls[0]))}"' if urls else ""
        raise ManifestError(f'a "path" is needed{hint}')
    path = path.removeprefix("./")
    if not urls and not bases:
        raise ManifestError('a "url" is needed, or else a "base" beside "files"')
    return Entry(
        path=path,
        urls=urls or tuple([join(base, path) for base in bases]),
        size=_get(fields, "size", int),
        digest=_digest(fields),
        version=_get(fields, "version", str),
        optional=_get(fields, "optional", bool) is True,
        split=_get(fields, "split", bool) is not False,
    )


def _check_fields(fields: Fields, known: Collection[str]) -> None:
    for key in fields:
        if key not in known:
            raise ManifestError(f"the field {quoted(key, 60)} is unknown; use {', '.join(known)}")


def _get(fields: Fields, key: str, kind: type[T]) -> T | None:
    value = fields.get(key)
    if value is None or type(value) is kind:
        return value
    raise ManifestError(f'"{key}" must be {_EXPECTED[kind]}')


def _urls(fields: Fields, key: str) -> tuple[str, ...]:
    value = fields.get(key)
    if value is None:
        return ()
    urls: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and text.strip() for text in urls):
        raise ManifestError(f'"{key}" must be a URL or a path in quotes, or a list of them')
    return tuple(map(_normalize_url, urls))


def _normalize_url(text: str) -> str:
    """Drop space around a pasted URL, but not after a key or a path, whose name may end in one."""
    if text.startswith("https://"):
        return text.rstrip()
    scheme = scheme_of(text.lstrip())
    if not scheme:
        return text
    url = scheme + text.lstrip()[len(scheme) :]
    if scheme == "file":
        return parse_mirror(url).base
    return url.rstrip() if scheme.startswith("http") else url


def _digest(fields: Fields) -> Digest | None:
    given = [key for key in fields if key in HEX_DIGITS and fields[key] is not None]
    if len(given) > 1:
        raise ManifestError(f'both "{given[0]}" and "{given[1]}" are given; keep the stronger')
    return Digest.parse(given[0], _get(fields, given[0], str) or "") if given else None


def write_manifest(
    files: Sequence[Entry], name: str | None, source: str | None, ref: str | None
) -> str:
    """One file a line, so that a diff of two lock files shows the files that changed."""
    _warn_of_lost_queries(files)
    bases = _bases(files[0]) if files else ()
    if ref is not None and locked_to(source):
        source = f"{source}{_REF}{ref}"
    top: Fields = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "source": source and (source if scheme_of(source) == "hf" else without_secrets(source)),
        "base": (bases[0] if len(bases) == 1 else bases) or None,
    }
    head = "".join(f'  "{key}": {_encode(top[key])},\n' for key in top if top[key] is not None)
    lines = ",".join(f"\n    {_encode(_fields(entry, bases))}" for entry in files)
    text = f'{{\n{head}  "files": [{lines}\n  ]\n}}\n'
    # Lone surrogates, as in a local path that is not UTF-8, become JSON's own escapes.
    return text.encode("utf-8", "backslashreplace").decode()


def _warn_of_lost_queries(files: Sequence[Entry]) -> None:
    queried = (url for entry in files for url in entry.urls if "?" in url)
    if url := next((u for u in queried if without_signature(u) != without_secrets(u)), None):
        logging.getLogger("aioresilient").warning(
            "The query of %s may hold a secret, so the manifest leaves it out; "
            "if it says which file is meant, put it back",
            redact(url),
        )


def _bases(entry: Entry) -> tuple[str, ...]:
    """The folders that hold `entry` under its own path, if all its URLs end in that path."""
    urls = [without_secrets(url) for url in entry.urls]
    bases = tuple(url.rsplit("/", entry.path.count("/") + 1)[0] for url in urls)
    return bases if all(bases) and urls == [join(base, entry.path) for base in bases] else ()


def _fields(entry: Entry, bases: tuple[str, ...]) -> Fields:
    fields: Fields = {"path": entry.path}
    if entry.size is not None:
        fields["size"] = entry.size
    if entry.digest is not None:
        fields[entry.digest.algorithm] = entry.digest.hex
    if entry.version is not None:
        fields["version"] = entry.version
    if entry.optional:
        fields["optional"] = True
    if not entry.split:
        fields["split"] = False
    urls = [without_secrets(url) for url in entry.urls]
    if urls != [join(base, entry.path) for base in bases]:
        fields.update({"url": urls[0]} if len(urls) == 1 else {"urls": urls})
    return fields
