"""What the text of a source or a mirror names."""

import os
import re
from typing import Literal
from urllib.parse import quote, unquote, urlsplit

from aioresilient._model.paths import check_path, quoted
from aioresilient._model.record import record
from aioresilient._model.urls import (
    BUCKET_SCHEMES,
    HTTP_SCHEMES,
    check_url,
    origin_of,
    redact,
    scheme_of,
)
from aioresilient.errors import ManifestError

Kind = Literal["model", "dataset", "space", "kernel"]

_KINDS: dict[str, Kind] = {
    "models": "model",
    "datasets": "dataset",
    "spaces": "space",
    "kernels": "kernel",
}
_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co", "www.hf.co")
_VIEWS = ("tree", "blob", "resolve", "raw", "blame", "commit")
_NOT_OWNERS = ("api", "blog", "buckets", "collections", "docs", "papers", "settings")
"""First parts of the Hub's URLs that are not users."""
_LOCAL_STARTS = ("/", "./", "../", "~")
_REPO_PART = re.compile(r"(?!.*(?:--|\.\.))\w(?:[\w.-]{0,94}\w)?", re.ASCII)
_SSH_REMOTE = re.compile(r"^git@(?:hf|huggingface)\.co:")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# The Hub's own refs hold slashes, yet are written unescaped before a path.
_REVISION = re.compile(r"(refs/(?:pr|convert)/[^/]+|[^/]*)/?(.*)", re.DOTALL)


@record
class RepoLocation:
    """A repository on the Hub, or a file or folder in it. Every field is safe in a path."""

    kind: Kind
    repo: str
    revision: str = "main"
    path: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "repo", self.repo.removesuffix(".git"))  # As given to `git clone`.
        parts = self.repo.split("/")
        if len(parts) > 2 or not all(map(_REPO_PART.fullmatch, parts)):
            raise ManifestError(
                f"{quoted(re.sub(r'[^/]*@|[?].*', '', self.repo))} is not a repository's name; "
                "write org/name, a URL, or a local path that starts with ./ or /"
            )
        check_path(self.revision, "the revision")
        if self.path:
            check_path(self.path)
        object.__setattr__(self, "revision", _normalize_revision(self.revision))

    @property
    def folder(self) -> str:
        """Its folder in the Hugging Face cache."""
        return f"{self.kind}s--{self.repo.replace('/', '--')}"

    @property
    def api_path(self) -> str:
        return f"api/{self.kind}s/{self.repo}"

    @property
    def url_path(self) -> str:
        return self.repo if self.kind == "model" else f"{self.kind}s/{self.repo}"

    @property
    def name(self) -> str:
        return self.repo.rpartition("/")[2]

    @property
    def pinned(self) -> bool:
        """Whether the revision is a full commit, which never moves."""
        return _COMMIT.fullmatch(self.revision) is not None

    def __str__(self) -> str:
        is_hub_ref = re.fullmatch(r"refs/(pr|convert)/[\w.-]+", self.revision)
        revision = self.revision if is_hub_ref else quote(self.revision, safe="")
        return f"hf://{self.url_path}@{revision}/{self.path}".removesuffix("/")


@record
class HttpLocation:
    url: str


@record
class BucketLocation:
    url: str


@record
class LocalLocation:
    path: str
    """As it was given: perhaps relative, or starting with `~`."""


@record
class HubMirror:
    """Another endpoint that serves the Hub's repositories under the Hub's paths."""

    endpoint: str

    @property
    def base(self) -> str:
        """For a source that is not on the Hub, it is a base URL."""
        return self.endpoint


@record
class BaseMirror:
    """A URL, bucket prefix or folder that holds the files under their own paths."""

    base: str


Location = RepoLocation | HttpLocation | BucketLocation | LocalLocation


def parse_source(
    source: str | os.PathLike[str], *, revision: str | None = None, endpoint: str
) -> Location:
    """Tell what `source` names. `revision` applies to a source on the Hub, and to no other."""
    if not isinstance(source, str):
        return _local(os.fspath(source))
    text = source.strip()
    if not text:
        raise ManifestError("the source is empty; write org/name, a URL or a local path")
    if text in (".", "..") or text.startswith(_LOCAL_STARTS):
        return _local(text)
    text = _SSH_REMOTE.sub("hf://", text)
    if text.partition("/")[0].lower() in _HUB_HOSTS:
        text = f"https://{text}"
    scheme = scheme_of(text)
    if scheme in ("", "hf"):
        return _parse_repo_name(text[len("hf://") :] if scheme else text, revision)
    if scheme == "file":
        return _local(_file_path(text))
    url = _checked_url(text)
    if scheme in BUCKET_SCHEMES:
        return BucketLocation(url)
    return _parse_hub_url(url, revision, endpoint) or HttpLocation(url)


def parse_mirror(mirror: str | os.PathLike[str]) -> HubMirror | BaseMirror:
    """A bare `http(s)` origin, or any `hf+http(s)` URL, is a Hub. Anything else is a base."""
    text = mirror.strip() if isinstance(mirror, str) else os.fspath(mirror)
    scheme = scheme_of(text)
    if scheme in ("hf+http", "hf+https"):
        return HubMirror(_checked_url(text[len("hf+") :]).rstrip("/"))
    if scheme in ("", "file"):
        return BaseMirror(_local(_file_path(text) if scheme else text).path)
    url = _checked_url(text)
    if re.fullmatch(r"https?://[^/?#]+/*", url):
        return HubMirror(url.rstrip("/"))
    return BaseMirror(url)


def locked_to(text: str | None) -> RepoLocation | None:
    """The repository and commit that a lock file's `source` names, if it names any."""
    if text is None or scheme_of(text) != "hf":
        return None
    try:
        source = _parse_repo_name(text[len("hf://") :], None)
    except ManifestError:
        return None
    return source if source.pinned else None


def names_link(text: str) -> bool:
    """Whether a source on the Hub was given as a download link, and not as a page or a name."""
    is_url = scheme_of(text) in HTTP_SCHEMES or text.partition("/")[0].lower() in _HUB_HOSTS
    return is_url and "/resolve/" in redact(text)


def _local(path: str) -> LocalLocation:
    check_url(path)
    return LocalLocation(path)


def _checked_url(url: str) -> str:
    check_url(url)
    scheme = scheme_of(url)
    return scheme + url[len(scheme) :]


def _file_path(url: str) -> str:
    host, slash, path = url[len("file://") :].partition("/")
    if host.lower() not in ("", "localhost") or not slash:
        raise ManifestError(f"{redact(url):.200} is not on this machine; write file:///full/path")
    return "/" + unquote(path, errors="surrogateescape")


def _normalize_revision(revision: str) -> str:
    return revision.lower() if _COMMIT.fullmatch(revision.lower()) else revision


def _split_kind(text: str) -> tuple[Kind, str]:
    first, _, rest = text.partition("/")
    return (_KINDS[first], rest) if first in _KINDS and rest else ("model", text)


def _parse_repo_name(text: str, revision: str | None) -> RepoLocation:
    """Parse `[datasets/]org/name[@revision][/path]`."""
    if text.startswith("buckets/"):
        raise ManifestError(
            "the Hub's storage buckets are not repositories, and cannot be read; "
            "use `hf buckets sync` for them"
        )
    kind, rest = _split_kind(text.rstrip("/"))
    repo, at, tail = rest.partition("@")
    if at and repo.count("/") < 2:
        return _parse_revision_and_path(kind, repo, tail, revision)
    parts = rest.split("/", 2)
    path = parts[2] if len(parts) > 2 else ""
    return RepoLocation(kind, "/".join(parts[:2]), "main" if revision is None else revision, path)


def _parse_hub_url(url: str, revision: str | None, endpoint: str) -> RepoLocation | None:
    """Parse the URL of a repository's page or file. None if it is some other URL."""
    rest = _path_on_hub(url, endpoint)
    if not rest or rest.partition("/")[0] in _NOT_OWNERS:
        return None
    kind, rest = _split_kind(rest)
    parts = rest.split("/")
    for length in (2, 1):  # Old repositories, such as gpt2, have no owner.
        repo, view = "/".join(parts[:length]), parts[length:]
        if not all(map(_REPO_PART.fullmatch, parts[:length])):
            continue
        if len(view) > 1 and view[0] in _VIEWS:
            return _parse_revision_and_path(kind, repo, "/".join(view[1:]), revision, escaped=True)
        # Another endpoint may serve plain files too, which have an extension.
        if not view and (_is_public_hub(url) or not _looks_like_file(repo)):
            return RepoLocation(kind, repo, "main" if revision is None else revision)
    if _is_public_hub(url):
        raise ManifestError(
            f"{redact(url):.200} is not the page of a repository, folder or file; "
            "give the repository's own URL, or org/name"
        )
    return None


def _looks_like_file(name: str) -> bool:
    return re.search(r"\.(?!git$)[a-z][a-z0-9]{1,10}$", name) is not None


def _is_public_hub(url: str) -> bool:
    return origin_of(url).partition("://")[2] in _HUB_HOSTS


def _path_on_hub(url: str, endpoint: str) -> str | None:
    path = urlsplit(redact(url)).path
    if origin_of(url) == origin_of(endpoint):
        prefix = urlsplit(redact(endpoint)).path.rstrip("/") + "/"
        if path.startswith(prefix):
            return path.removeprefix(prefix).strip("/")
    return path.strip("/") if _is_public_hub(url) else None


def _parse_revision_and_path(
    kind: Kind, repo: str, tail: str, given: str | None, *, escaped: bool = False
) -> RepoLocation:
    """Parse `revision[/path]`, which must agree with a revision that is `given` as an option."""
    if given and f"{tail}/".startswith(f"{given}/"):  # It tells where a branch like `a/b` ends.
        named, path = given, tail[len(given) + 1 :]
    else:
        match = _REVISION.fullmatch(tail)
        assert match is not None
        named, path = unquote(match[1]), match[2]
    source = RepoLocation(kind, repo, named, unquote(path) if escaped else path)
    if given is not None and _normalize_revision(given) != source.revision:
        raise ManifestError(
            f"two revisions are given for {repo}, {quoted(named)} and {quoted(given)}; keep one"
        )
    return source
