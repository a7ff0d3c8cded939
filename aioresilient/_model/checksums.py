"""Checksum files: lists as `sha256sum` and its relatives write them, and one file's digest."""

import contextlib
import io
import posixpath
import re
from collections.abc import Iterable, Iterator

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
_NO_NAME = ("-", "stdin", "/dev/stdin")
_HEX = re.compile(r"(?<![\w./-])(?:[0-9a-f]{32,128}|[0-9A-F]{32,128})(?![\w/-]|\.\w)")
_HEX_GROUPS = re.compile(r"(?<!\S)(?:[0-9A-Fa-f]{2,8}\s{1,200}){3,63}[0-9A-Fa-f]{2,8}(?!\S)")
"""A digest with spaces and line breaks in it, as `gpg --print-md` and old `certutil` write it."""
_MAX_FREE_FORM = 1 << 20
_SIGNED = re.compile(r"^-----BEGIN PGP SIGNED MESSAGE-----\s", re.MULTILINE)


class ChecksumFile:
    """The text of a checksum file, which `what` names in errors."""

    def __init__(self, data: bytes, what: str) -> None:
        self._text = decode_text(data, what, max_bytes=MAX_MANIFEST_BYTES)
        self._what = what
        self.signed = _SIGNED.search(self._text) is not None
        """It is inside a PGP signature, which is not checked."""

    def entries(self, base: str) -> tuple[Entry, ...]:
        """The files that it lists under `base`. Every line must be a checksum."""
        digests: dict[str, Digest] = {}
        for number, line in self._lines():
            try:
                _add(digests, *_parse_line(line))
            except ManifestError as error:
                raise ManifestError(f"in line {number} of {self._what}, {error}") from None
        if not digests:
            raise ManifestError(f"{self._what} lists no files; give the output of sha256sum")
        check_paths(digests)
        return tuple(
            Entry(path=path, urls=(join(base, path),), digest=digest)
            for path, digest in digests.items()
        )

    def names(self) -> set[str]:
        """The paths on its checksum lines. Empty for a bare digest."""
        return {path for path, _ in self._listed() if path not in _NO_NAME}

    def digest_of(self, name: str, *, any_name: bool = False) -> Digest | None:
        """The digest that it gives for the one file `name`, in whatever form.

        With `any_name`, it is known to be about that file, which it may call something else.
        """
        listed = [(path, digest) for path, digest in self._listed() if name in path]
        return (
            self._best(name, (d for path, d in listed if path == name))
            or self._best(name, (d for path, d in listed if _base_name(path) == name))
            or self._best(name, self._free_form(name, any_name))
        )

    def _free_form(self, name: str, any_name: bool) -> list[Digest]:
        """The digests on the lines that mention `name`, or else the only digest that there is."""
        if len(self._text) > _MAX_FREE_FORM or self._text.lstrip().startswith("<"):
            return []
        text = "\n".join(line for _, line in self._lines())
        lines = _HEX_GROUPS.sub(_join_groups, text).split("\n")
        lines = [line for line in lines if not _has_unknown_algorithm(line)]
        mentions = re.compile(rf"(?<![\w.+-]){re.escape(name)}(?![\w+/-]|\.\w)").search
        if found := _digests_in(filter(mentions, lines)):
            return found
        found = _digests_in(lines)
        one_file = len(set(found)) == len({digest.algorithm for digest in found})
        return found if one_file and (any_name or not self.names()) else []

    def _best(self, name: str, digests: Iterable[Digest]) -> Digest | None:
        best: dict[str, Digest] = {}
        for digest in digests:
            if best.setdefault(digest.algorithm, digest) != digest:
                raise ManifestError(
                    f"{self._what} gives {quoted(name)} a second, different digest; "
                    "give the right one as sha256"
                )
        return max(best.values(), key=lambda digest: len(digest.hex), default=None)

    def _listed(self) -> Iterator[tuple[str, Digest]]:
        for _, line in self._lines():
            with contextlib.suppress(ManifestError):
                yield _parse_line(line)

    def _lines(self) -> Iterator[tuple[int, str]]:
        """By number, without comments and blank lines."""
        lines: Iterator[tuple[int, str]] = enumerate(io.StringIO(self._text, newline=None), 1)
        for number, raw in _signed_part(lines) if self.signed else lines:
            line = raw.lstrip().removesuffix("\n")
            if line and not line.startswith(("#", ";")):
                yield number, line


def parse_checksums(data: bytes, *, base: str, what: str) -> tuple[Entry, ...]:
    """The files that a checksum list names under `base`. `what` names the list in errors."""
    return ChecksumFile(data, what).entries(base)


def _signed_part(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The text of a cleartext signature (RFC 9580, section 7). Anyone can add lines around it."""
    for _, line in lines:
        if _SIGNED.match(line):
            break
    for number, line in lines:
        if line.startswith("-----BEGIN PGP SIGNATURE-----"):
            return
        if not line.startswith("Hash:"):
            yield number, line.removeprefix("- ")


def _base_name(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/"))


def _join_groups(match: re.Match[str]) -> str:
    joined = "".join(match[0].split())
    return joined if len(joined) in _BY_LENGTH else match[0]


def _has_unknown_algorithm(line: str) -> bool:
    """A BLAKE2 or SHA-3 digest is as long as one of ours."""
    tagged = _BSD.fullmatch(line) if len(line) <= _MAX_LINE else None
    return tagged is not None and _algorithm_of(tagged[1]) is None


def _algorithm_of(tag: str) -> str | None:
    return _BY_TAG.get(tag.upper().replace("-", ""))


def _digests_in(lines: Iterable[str]) -> list[Digest]:
    values = (value for line in lines for value in _HEX.findall(line))
    return [Digest(_BY_LENGTH[len(v)], v.lower()) for v in values if len(v) in _BY_LENGTH]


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
        algorithm = _algorithm_of(tag)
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
