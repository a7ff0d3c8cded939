"""Checksum lists, as `sha256sum`, `shasum --tag`, BSD's `md5` and `openssl dgst` write them."""

import io
import re

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.json_text import decode_text
from aioresilient._model.limits import MAX_FILES, MAX_MANIFEST_BYTES, MAX_PATH_BYTES
from aioresilient._model.paths import check_path, check_paths, quoted
from aioresilient._model.urls import join
from aioresilient.errors import ManifestError

_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_BY_TAG = {
    "MD5": "md5",
    "SHA1": "sha1",
    "SHA256": "sha256",
    "SHA2256": "sha256",  # OpenSSL 3 writes SHA2-256.
    "SHA512": "sha512",
    "SHA2512": "sha512",
}
_GNU = re.compile(r"([0-9A-Fa-f]{8,})[ \t][ *]?(.+)")
_BSD = re.compile(r"([\w/-]{1,20}) ?\((.+)\) ?= ?(\w+)\s*")
_ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}
_MAX_LINE = 2 * MAX_PATH_BYTES + 200


def parse_checksums(data: bytes, *, base: str, what: str) -> tuple[Entry, ...]:
    """The files that a checksum list names under `base`. `what` names the list in errors."""
    text = decode_text(data, what, max_bytes=MAX_MANIFEST_BYTES)
    digests: dict[str, Digest] = {}
    for number, raw in enumerate(io.StringIO(text, newline=None), 1):
        line = raw.lstrip().removesuffix("\n")
        if line and not line.startswith(("#", ";")):
            try:
                _add(digests, *_parse_line(line))
            except ManifestError as error:
                raise ManifestError(f"in line {number} of {what}, {error}") from None
    if not digests:
        raise ManifestError(f"{what} lists no files; give the output of sha256sum")
    check_paths(digests)
    return tuple(
        Entry(path=path, urls=(join(base, path),), digest=digest)
        for path, digest in digests.items()
    )


def _parse_line(line: str) -> tuple[str, Digest]:
    if len(line) > _MAX_LINE:
        raise ManifestError(f"there are more than {_MAX_LINE} characters, too many for a checksum")
    # A leading backslash says that the name is escaped.
    escaped, line = line.startswith("\\"), line.removeprefix("\\")
    if match := _GNU.fullmatch(line):
        value, name = match.groups()
        algorithm = _BY_LENGTH.get(len(value))
        kind = f"a digest of {len(value)} hex digits"
    elif match := _BSD.fullmatch(line):
        tag, name, value = match.groups()
        algorithm = _BY_TAG.get(tag.upper().replace("-", ""))
        kind = tag
    else:
        raise ManifestError(
            f"{quoted(line, 80)} is neither 'DIGEST  NAME' nor 'SHA256 (NAME) = DIGEST'"
        )
    if algorithm is None:
        raise ManifestError(f"{kind} cannot be checked; use SHA-256, SHA-512, SHA-1 or MD5")
    if escaped:
        name = re.sub(r"\\[\\nr]", lambda escape: _ESCAPES[escape[0]], name)
    else:
        name = name.strip(" \t")  # An editor's doing. If not, the file is missed, by name.
    return name.removeprefix("./"), Digest(algorithm, value.lower())


def _add(digests: dict[str, Digest], path: str, digest: Digest) -> None:
    """A list may give several digests of one file, of which the longest is kept."""
    check_path(path)
    known = digests.setdefault(path, digest)
    if known.algorithm == digest.algorithm and known.hex != digest.hex:
        raise ManifestError(f"{quoted(path)} has a second, different digest; keep the right one")
    if len(digest.hex) > len(known.hex):
        digests[path] = digest
    if len(digests) > MAX_FILES:
        raise ManifestError(f"the limit of {MAX_FILES:,} files is passed; split the list")
