"""What an upload keeps in a bucket beside its files. docs/formats.md describes it."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

from aioresilient._model.digest import Digest
from aioresilient._model.paths import STATE_FOLDER, check_path, check_paths
from aioresilient.errors import IntegrityError, ManifestError

T = TypeVar("T")

FORMAT = 1
MANIFEST = "manifest.json"
UNFINISHED = "unfinished.json"
METADATA_NAME = "aioresilient"
_STATE_KEY = re.compile(
    rf"(?P<root>(?:.*/)?){re.escape(STATE_FOLDER)}/(?:files/(?P<file>[^/]+)/)?"
    r"(?P<name>manifest\.json|unfinished\.json|uploads/[0-9a-f]{32}\.json)",
    re.DOTALL,
)


class Scope(NamedTuple):
    """What one upload writes: a whole prefix, or a single file in it."""

    root: str
    """Empty, or ends in a slash."""
    file: str | None = None

    @property
    def state(self) -> str:
        return f"{self.root}{STATE_FOLDER}/" + (f"files/{self.file}/" if self.file else "")

    def covers(self, key: str) -> bool:
        return key == self.root + self.file if self.file else key.startswith(self.root)


def parse_state_key(key: str) -> tuple[Scope, str] | None:
    """Whose state an object is, and its name in that state."""
    match = _STATE_KEY.fullmatch(key) if STATE_FOLDER in key else None
    return (Scope(match["root"], match["file"]), match["name"]) if match else None


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


class Label(NamedTuple):
    """The metadata that marks an object as written by an upload."""

    url: str
    """A hash of the object's own URL, so that another tool's copy of it is not marked."""
    source: str = ""
    """Names its bytes, if something did before they were sent."""
    token: str = ""
    """Of its multipart upload."""

    @classmethod
    def parse(cls, text: str | None, url: str) -> Self | None:
        fields = (text or "").split(":")
        return cls(*fields[:3]) if fields[0] == short_hash(url) else None

    def __str__(self) -> str:
        return ":".join(self)


@dataclass(frozen=True, slots=True)
class StoredFile:
    size: int
    sha256: str
    etag: str
    """Without quotes. While the object has it, nothing else has written there."""
    source: str = ""


@dataclass(frozen=True, slots=True)
class StoredManifest:
    """Written last. Paths are relative to the scope's root."""

    files: dict[str, StoredFile] = field(default_factory=dict)
    superseded: dict[str, str] = field(default_factory=dict)
    """The ETags of files that only earlier manifests listed, which `delete` may remove."""

    def encode(self) -> bytes:
        files = {path: asdict(file) for path, file in sorted(self.files.items())}
        return encode(files=files, superseded=self.superseded)

    @classmethod
    def decode(cls, data: bytes, name: str) -> Self:
        def file(path: str, fields: Any) -> StoredFile:
            check_path(path)
            digest = Digest("sha256", fields["sha256"])
            return StoredFile(int(fields["size"]), digest.hex, fields["etag"], fields["source"])

        def arguments(fields: Any) -> tuple[Any, ...]:
            files = {path: file(path, each) for path, each in fields["files"].items()}
            return files, dict(fields["superseded"])

        return cls(*_decode(data, name, arguments))


@dataclass(slots=True)
class MultipartRecord:
    """Shows that a multipart upload is ours. S3 keeps no owner that could."""

    path: str
    upload_id: str
    source: str
    owner: tuple[str, int] | None = None
    """The host and the process that are sending it. None once they have let go."""
    time: float = 0.0
    md5s: dict[str, str] = field(default_factory=dict)
    """Of parts by their ETag, where that is not the MD5, as under KMS encryption."""

    def encode(self) -> bytes:
        return encode(**asdict(self))

    @classmethod
    def decode(cls, data: bytes, name: str) -> Self:
        def arguments(fields: Any) -> tuple[Any, ...]:
            owner = fields["owner"] and (str(fields["owner"][0]), int(fields["owner"][1]))
            texts = str(fields["path"]), str(fields["upload_id"]), str(fields["source"])
            return *texts, owner, float(fields["time"]), dict(fields["md5s"])

        return cls(*_decode(data, name, arguments))


def decode_paths(data: bytes, name: str) -> list[str]:
    """Of the files that a marker announces, or that a manifest lists."""

    def paths(fields: Any) -> list[str]:
        check_paths(found := list(fields.get("files", ())))
        return found

    return _decode(data, name, paths)


def encode(**fields: object) -> bytes:
    return json.dumps({"format": FORMAT, **fields}, indent=1).encode() + b"\n"


def _decode(data: bytes, name: str, build: Callable[[Any], T]) -> T:
    """Raises `IntegrityError` if it is damaged, and `ManifestError` if it is of a later format."""
    try:
        fields = json.loads(data)
        if fields["format"] <= FORMAT:
            return build(fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ManifestError):
        raise IntegrityError(f"{name} is damaged; run the upload again, or delete it") from None
    raise ManifestError(f"{name} was written by a later release; upgrade aioresilient")
