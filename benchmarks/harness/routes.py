"""What the shaped origin answers: one repository as the Hub and its CDN serve it, and plain files.

An LFS file is redirected to the CDN's address, by a URL that holds for any range. Any other file
comes at once, where the real Hub would redirect it to a cache of its own.
"""

import json
import re
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

REPO = "org/model"
COMMIT = "5ca1ab1e" * 5
EARLIER_COMMIT = "01dc0de5" * 5
PAGE = 1000

_REVISION = f"(?:main|{COMMIT}|{EARLIER_COMMIT})"
_API = re.compile(rf"/api/models/{REPO}(?:/(revision|tree)/{_REVISION}/?)?")
_FILE = re.compile(rf"/(files|cdn|{REPO}/resolve/{_REVISION})/(.+)")


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""
    file: str | None = None  # Then the body is `span` of this file.
    span: range = range(0)


class Routes:
    def __init__(self, dataset, *, hub_url, cdn_url, commit=COMMIT, xet_ids=None):
        self._folder, self._hub_url, self._cdn_url = dataset.folder, hub_url, cdn_url
        self._commit, self._xet_ids, files = commit, xet_ids or {}, dataset.files
        self._files = {file.path: file for file in files}
        siblings = [{"rfilename": file.path} for file in files]
        self._info = json.dumps({"id": REPO, "sha": commit, "siblings": siblings}).encode()
        self._pages = [
            json.dumps(list(map(self._entry, files[start : start + PAGE]))).encode()
            for start in range(0, len(files), PAGE)
        ]

    def answer(self, target, range_header):
        path, _, query = target.partition("?")
        if (match := _FILE.fullmatch(path)) and (file := self._files.get(unquote(match[2]))):
            if match[1] in ("files", "cdn"):
                return self._content(file, range_header, {})
            return self._resolve(file, range_header)
        if match := _API.fullmatch(path):
            return self._page(query) if match[1] == "tree" else json_reply(self._info, {})
        return Reply(404, {"X-Error-Code": "EntryNotFound"})

    def _page(self, query):
        number, headers = int(parse_qs(query).get("cursor", [0])[0]), {}
        if number + 1 < len(self._pages):
            url = f"{self._hub_url}/api/models/{REPO}/tree/{self._commit}?recursive=true"
            headers["Link"] = f'<{url}&cursor={number + 1}>; rel="next"'
        return json_reply(self._pages[number], headers)

    def _resolve(self, file, range_header):
        headers = {"X-Repo-Commit": self._commit}
        if not file.lfs:
            return self._content(file, range_header, headers)
        headers["X-Linked-Etag"] = f'"{file.sha256}"'
        headers["X-Linked-Size"] = file.size
        headers["Location"] = f"{self._cdn_url}/cdn/{quote(file.path)}?Signature={self._commit}"
        if file.path in self._xet_ids:
            token_url = f"{self._hub_url}/api/models/{REPO}/xet-read-token/{self._commit}"
            headers["X-Xet-Hash"] = self._xet_ids[file.path]
            headers["Link"] = f'<{token_url}>; rel="xet-auth"'
        return Reply(302, headers)

    def _content(self, file, range_header, headers):
        headers["ETag"] = f'"{file.git_hash or file.sha256}"'
        headers["Accept-Ranges"] = "bytes"
        status, span = 200, range(file.size)
        if (asked := span_of(range_header, file.size)) is not None:
            status, span = 206, asked
            if not span:
                return Reply(416, {"Content-Range": f"bytes */{file.size}"})
            headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{file.size}"
        return Reply(status, headers, file=f"{self._folder}/{file.path}", span=span)

    def _entry(self, file):
        entry = {"type": "file", "path": file.path, "size": file.size}
        if not file.lfs:
            return {**entry, "oid": file.git_hash}
        if file.path in self._xet_ids:
            entry["xetHash"] = self._xet_ids[file.path]
        lfs = {"oid": file.sha256, "size": file.size, "pointerSize": 134}
        return {**entry, "oid": file.sha256[:40], "lfs": lfs}


def span_of(range_header, size):
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", range_header):
        return range(size)[int(match[1]) : int(match[2] or size) + 1]
    return None


def json_reply(body, headers):
    return Reply(200, {"Content-Type": "application/json", **headers}, body)
