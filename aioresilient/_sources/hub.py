"""The Hub's API: which commit a revision is, and which files a commit holds."""

import logging
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urljoin

from aioresilient._model.json_text import parse_json
from aioresilient._model.limits import MAX_FILES, MAX_PAGES
from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import quoted
from aioresilient._model.tree import Tree, check_tree, is_below, is_hash, record_fault
from aioresilient._model.urls import origin_of, redact
from aioresilient.errors import AccessDeniedError, ManifestError

if TYPE_CHECKING:  # A hit in the cache needs `files_url`, but no HTTP client.
    from aioresilient._http.client import Page
    from aioresilient._http.response import Response

Ask = Callable[[str], Awaitable["Page"]]

_logger = logging.getLogger("aioresilient")
_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_NEXT = re.compile(r"""\brel\s*=\s*["']?(?:[\w-]+ +)*next\b""", re.IGNORECASE)


def files_url(endpoint: str, source: RepoLocation, commit: str) -> str:
    return f"{endpoint}/{source.url_path}/resolve/{commit}"


class Revision(NamedTuple):
    commit: str
    files: frozenset[str] | None = None
    """The `siblings`. A mirror may leave them out, and for a huge repository they may be a part."""


class FileHead(NamedTuple):
    """What the reply to a HEAD says of a file, as far as it does."""

    commit: str | None = None
    record: dict[str, Any] | None = None
    certain: bool = False
    """False for a bare ETag of 40 digits: a mirror's own may only look like git's hash."""


async def revision_of(ask: Ask, endpoint: str, source: RepoLocation) -> Revision:
    url = f"{endpoint}/{source.api_path}/revision/{quote(source.revision, safe='')}"
    info = _json_of(await ask(url), url)
    commit = info.get("sha") if isinstance(info, dict) else None
    if not isinstance(info, dict) or not isinstance(commit, str) or not is_hash(commit):
        raise ManifestError(f"{redact(url):.200} names no commit; check that the endpoint is a Hub")
    if not isinstance(siblings := info.get("siblings"), list):
        return Revision(commit)
    names = (item.get("rfilename") for item in siblings if isinstance(item, dict))
    return Revision(commit, frozenset(name for name in names if isinstance(name, str)))


def file_head_of(response: "Response") -> FileHead:
    """Read the headers as huggingface_hub does."""
    status, headers, url = response.status, response.headers, response.address.url
    if not is_hash(commit := headers.get("x-repo-commit")):
        return FileHead()
    is_the_file = status == 200 and "content-encoding" not in headers
    etag = headers.get("x-linked-etag") or (headers.get("etag", "") if status == 200 else "")
    etag = etag.removeprefix("W/").strip('"')
    size = headers.get("x-linked-size") or (
        headers.get("content-length", "") if is_the_file else ""
    )
    # In a repository with SHA-256 commits, the length does not tell git's hash from the content's.
    if not is_hash(etag) or not re.fullmatch("[0-9]{1,18}", size) or len(commit or "") == 64:
        return FileHead(commit)
    lfs = {"oid": etag} if len(etag) == 64 else None
    item = {"oid": etag, "size": int(size), "lfs": lfs, "xetHash": headers.get("x-xet-hash")}
    certain = lfs is not None or "x-linked-etag" in headers or "/api/resolve-cache/" in url
    return FileHead(commit, _record(item), certain)


async def tree_of(
    ask: Ask,
    endpoint: str,
    source: RepoLocation,
    revision: Revision,
    folder: str = "",
    *,
    one_page: bool = False,
) -> Tree:
    """Every file of the commit below `folder`, or an error: never a part of them."""
    listing = _ListingPages(endpoint, source)
    first = _tree_url(endpoint, source, revision.commit, folder)
    url: str | None = f"{first}?recursive=true&expand=false"
    seen: set[int] = set()
    while url is not None:
        if hash(url) in seen or len(seen) >= MAX_PAGES:
            raise ManifestError(
                f"the listing at {redact(first):.200} goes round in circles, or past "
                f"{MAX_PAGES:,} pages; try another endpoint"
            )
        seen.add(hash(url))
        page = await ask(url)
        items, url = _json_of(page, url), _next_page(page, first)
        if one_page and url is not None:
            raise ManifestError(f"the listing at {redact(first):.200} has more than one page")
        listing.add(items)
    check_tree(listing.tree)
    listing.check_whole(revision.files, folder)
    return listing.tree


async def listed_file(
    ask: Ask, endpoint: str, source: RepoLocation, commit: str, path: str
) -> dict[str, Any] | None:
    """The record of a file, if it is on the first page of its folder."""
    url = _tree_url(endpoint, source, commit, path.rpartition("/")[0])
    items = _json_of(await ask(url), url)
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and item.get("path") == path and item.get("type") == "file":
            return None if record_fault(record := _record(item)) else record
    return None


def _tree_url(endpoint: str, source: RepoLocation, commit: str, folder: str) -> str:
    return f"{endpoint}/{source.api_path}/tree/{commit}/{quote(folder, safe='')}".removesuffix("/")


def _json_of(page: "Page", url: str) -> object:
    if page.body.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"["):
        return parse_json(page.body, f"the reply of {redact(url):.200}")
    from aioresilient._sources.http.web_pages import titled

    kind = page.headers.get("content-type", "").partition(";")[0]
    came = quoted(kind, 60) if page.body and kind else f"{len(page.body)} bytes of something else"
    came += titled(page.body[:65536])
    if origin_of(page.url) != origin_of(url):
        came += f" from {origin_of(page.url):.100}"
    raise ManifestError(
        f"{redact(url):.200} answered with {came} where JSON was due; "
        "log in to your network or proxy, or check the endpoint"
    )


class _ListingPages:
    """The pages of one listing, as they come."""

    def __init__(self, endpoint: str, source: RepoLocation) -> None:
        self.tree: Tree = {}
        self._folders: set[str] = set()
        self._others: set[str] = set()
        self._repo = source.repo
        self._page = f"{redact(endpoint)}/{source.url_path}"
        self._what = f"the listing of {source.repo} at {redact(endpoint):.200}"

    def add(self, items: object) -> None:
        if not isinstance(items, list):
            raise ManifestError(f"{self._what} is not a list; check that the endpoint is a Hub")
        for item in items:
            if not isinstance(item, dict) or not isinstance(path := item.get("path"), str):
                raise self._fault("has an entry without a path")
            if (kind := item.get("type", "file")) == "file":
                self._add_file(path, _record(item))
            elif kind == "directory":
                self._folders.add(path)
            else:
                self._others.add(path)
                _logger.warning("%s of %s is not a file, and is left out", quoted(path), self._repo)
        if len(self.tree) > MAX_FILES:
            raise ManifestError(f"{self._what} has more than the limit of {MAX_FILES:,} files")

    def _add_file(self, path: str, record: dict[str, Any]) -> None:
        if fault := record_fault(record):
            if any(_is_masked(record.get(key)) for key in ("blob_id", "lfs_sha256")):
                raise AccessDeniedError(
                    f"{self._repo} is gated; ask for access at {self._page}, "
                    "then set HF_TOKEN or run `hf auth login`"
                )
            raise self._fault(f"gives {quoted(path)} {fault}")
        if path in self.tree:
            raise self._fault(f"has {quoted(path)} twice")
        self.tree[path] = record

    def check_whole(self, expected: frozenset[str] | None, folder: str) -> None:
        """A proxy may drop the link to the next page or the query, or answer with nothing."""
        listed = self.tree.keys() | self._others | self._folders
        lacking = {path for path in (expected or set()) - listed if is_below(path, folder)}
        # Git has no empty folders.
        lacking = lacking or self._folders - {path.rpartition("/")[0] for path in listed}
        if lacking:
            more = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
            raise self._fault(f"is incomplete: it lacks {quoted(min(lacking))}{more}")
        if not listed and expected is None:
            raise self._fault("is empty")

    def _fault(self, what: str) -> ManifestError:
        return ManifestError(f"{self._what} {what}; try another endpoint")


def _record(item: dict[str, Any]) -> dict[str, Any]:
    record = {"size": item.get("size"), "blob_id": item.get("oid")}
    if (lfs := item.get("lfs")) is not None:
        lfs = lfs if isinstance(lfs, dict) else {}
        record["lfs_sha256"] = lfs.get("oid")
        record["lfs_size"] = lfs.get("size", record["size"])
    if is_hash(item.get("xetHash"), (64,)):
        record["xet_hash"] = item["xetHash"]
    return record


def _is_masked(value: object) -> bool:
    return isinstance(value, str) and set(value) == {"*"}


def _next_page(page: "Page", first: str) -> str | None:
    """The link's query on our own URL: a mirror may pass on links that name its upstream."""
    for target, parameters in _LINK.findall(page.headers.get("link", "")):
        if not _NEXT.search(parameters):
            continue
        try:
            link = urljoin(page.url, target).partition("#")[0]
        except ValueError:
            raise ManifestError(
                f"the listing at {redact(first):.200} has a broken link to its next page; "
                "try another endpoint"
            ) from None
        place, mark, query = link.partition("?")
        if origin_of(place) == origin_of(first) and not mark:
            return link
        return f"{first}?{query}"
    return None
