"""The Hub's API: which commit a revision is, and which files a commit holds."""

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin

from aioresilient._model.json_text import parse_json
from aioresilient._model.limits import MAX_FILES, MAX_PAGES
from aioresilient._model.location import RepoLocation
from aioresilient._model.paths import check_paths, quoted
from aioresilient._model.tree import Tree, is_hash, record_fault
from aioresilient._model.urls import origin_of, redact
from aioresilient.errors import AccessDeniedError, ManifestError

if TYPE_CHECKING:  # A hit in the cache needs `files_url`, but no HTTP client.
    from aioresilient._http.client import Page

Ask = Callable[[str], Awaitable["Page"]]

_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_NEXT = re.compile(r"""\brel\s*=\s*["']?(?:[\w-]+ +)*next\b""", re.IGNORECASE)


def files_url(endpoint: str, source: RepoLocation, commit: str) -> str:
    return f"{endpoint}/{source.url_path}/resolve/{commit}"


async def commit_of(ask: Ask, endpoint: str, source: RepoLocation) -> str:
    if source.pinned:
        return source.revision
    url = f"{endpoint}/{source.api_path}/revision/{quote(source.revision, safe='')}"
    info = _json_of(await ask(url), url)
    commit = info.get("sha") if isinstance(info, dict) else None
    if not isinstance(commit, str) or not is_hash(commit):
        raise ManifestError(f"{redact(url):.200} names no commit; check that the endpoint is a Hub")
    return commit


async def tree_of(ask: Ask, endpoint: str, source: RepoLocation, commit: str) -> Tree:
    """Every file of the commit, or an error: never a part of them."""
    first = f"{endpoint}/{source.api_path}/tree/{commit}"
    url: str | None = f"{first}?recursive=true&expand=false"
    tree: Tree = {}
    seen: set[int] = set()
    while url is not None:
        if hash(url) in seen or len(seen) >= MAX_PAGES:
            raise ManifestError(
                f"the listing at {redact(first):.200} goes round in circles, or past "
                f"{MAX_PAGES:,} pages; try another endpoint"
            )
        seen.add(hash(url))
        page = await ask(url)
        _add_files(tree, _json_of(page, url), endpoint, source)
        url = _next_page(page, first)
    check_paths(tree)
    return tree


def _json_of(page: "Page", url: str) -> object:
    if page.body.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"["):
        return parse_json(page.body, f"the reply of {redact(url):.200}")
    kind = page.headers.get("content-type", "").partition(";")[0]
    title = re.search(rb"(?i)<title[^>]{0,200}>([^<]+)", page.body[:65536])
    came = quoted(kind, 60) if page.body and kind else f"{len(page.body)} bytes of something else"
    if title:
        came += f" titled {quoted(title[1].decode(errors='replace').strip(), 80)}"
    if origin_of(page.url) != origin_of(url):
        came += f" from {origin_of(page.url):.100}"
    raise ManifestError(
        f"{redact(url):.200} answered with {came} where JSON was due; "
        "log in to your network or proxy, or check the endpoint"
    )


def _add_files(tree: Tree, items: object, endpoint: str, source: RepoLocation) -> None:
    what = f"the listing of {source.repo} at {redact(endpoint):.200}"
    if not isinstance(items, list):
        raise ManifestError(f"{what} is not a list; check that the endpoint is a Hub")
    for item in items:
        if not isinstance(item, dict) or not isinstance(path := item.get("path"), str):
            raise ManifestError(f"{what} has an entry without a path; try another endpoint")
        if item.get("type") == "directory":
            continue
        record = _record(item)
        if fault := record_fault(record):
            if any(_is_masked(record.get(key)) for key in ("blob_id", "lfs_sha256")):
                raise AccessDeniedError(
                    f"{source.repo} is gated; ask for access at {redact(endpoint)}/"
                    f"{source.url_path}, then set HF_TOKEN or run `hf auth login`"
                )
            raise ManifestError(f"{what} gives {quoted(path)} {fault}; try another endpoint")
        if path in tree:
            raise ManifestError(f"{what} has {quoted(path)} twice; try another endpoint")
        tree[path] = record
    if len(tree) > MAX_FILES:
        raise ManifestError(f"{what} has more than the limit of {MAX_FILES:,} files")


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
