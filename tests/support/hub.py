"""A loopback Hugging Face Hub with its CDN. Both are a `tests.support.server.Server`: see there.

Fixtures: `hub` (sets HF_ENDPOINT) and `make_hub(tls=False, mirror=False)` (does not).
Without pytest: `with Hub() as hub`.

    repo = hub.add("org/model", {"config.json": "{}", "model.safetensors": blob(1 << 20)},
                   type="model", private=False, gated=False, disabled=False, lfs=("*.bin", ...))
    repo.sha, repo.files, repo.etag(path)   # of main; the etag is the blob's name in the cache
    sha = repo.commit({"new.txt": b"...", "old.txt": None}, branch="main")  # moves or makes it
    repo.refs["v1"] = sha
    hub.file_url(repo, path, revision="main")

`type` is "model", "dataset" or "space". By default *.safetensors, *.bin, *.gguf, *.onnx,
*.parquet, *.pt and *.h5 are LFS files: resolving one gives a 302 to a signed URL on `hub.cdn`,
whose path ends in the file's. It is signed for one range if the request had a Range. Any other
file gets a relative 307 to /api/resolve-cache/..., on the Hub itself.

    hub.page_size = 1000            # entries on a page of a listing
    hub.mirror = True               # files come directly; no X-Linked-* or X-Error-Code; no POST
    hub.allowance_spent = True      # 402 for every file
    hub.token, hub.outsider_token   # valid with and without access to private and gated
                                    # repositories; any other token is refused as invalid
    hub.cdn.expire()                # voids the URLs signed so far
    hub.cdn.lifetime = -1           # seconds; new URLs are then born expired
    hub.file_requests(path="")      # the GETs, on both servers, that were answered with a file
    hub.file_bytes(path="")         # the bytes that they sent
    hub.reset()                     # clears the records of both servers

For `when=`: "/revision/", "/tree/", "/resolve/", "/resolve-cache/", or a file's name.
"""

import re
from urllib.parse import parse_qs, quote, unquote, urlencode

from tests.support.cdn import Cdn
from tests.support.messages import Reply, bytes_of_files, file_reply, json_reply
from tests.support.repo import Repo
from tests.support.server import Server

_NAME = r"(?P<name>[^/]+(?:/[^/]+)??)"
_API = rf"/api/(?P<type>model|dataset|space)s/{_NAME}"
_PLACE = r"(?P<revision>[^/]+)(?:/(?P<path>.*))?"
_ROUTES = {
    "_cached": rf"/api/resolve-cache/(?P<type>model|dataset|space)s/{_NAME}"
    r"/(?P<revision>[0-9a-f]{40})/(?P<path>.+)",
    "_tree": rf"{_API}/tree/{_PLACE}",
    "_paths_info": rf"{_API}/paths-info/{_PLACE}",
    "_info": rf"{_API}(?:/revision/(?P<revision>[^/]+))?",
    "_resolve": rf"/(?:(?P<type>dataset|space)s/)?{_NAME}/resolve/{_PLACE}",
}


class Hub(Server):
    token = "hf_LoopbackMemberToken"
    outsider_token = "hf_LoopbackOutsiderToken"

    def __init__(self, *, tls=False, mirror=False):
        self.mirror = mirror
        self.page_size = 1000
        self.allowance_spent = False
        self.repos = {}
        self.cdn = Cdn(tls=tls)
        super().__init__(tls=tls)

    def add(self, name, files, **options):
        repo = Repo(name, **options)
        repo.commit(files)
        self.repos[repo.type, name] = repo
        return repo

    def file_url(self, repo, path, revision="main"):
        prefix = "" if repo.type == "model" else f"{repo.type}s/"
        return f"{self.url}/{prefix}{repo.name}/resolve/{quote(revision, safe='')}/{quote(path)}"

    def file_requests(self, path=""):
        return [
            request
            for request in self.matching("/resolve") + self.cdn.requests
            if request.method == "GET"
            and request.status in (200, 206)
            and (not path or request.path.endswith(f"/{path}"))
        ]

    def file_bytes(self, path=""):
        return bytes_of_files(self.file_requests(path))

    def reset(self):
        super().reset()
        self.cdn.reset()

    def close(self):
        super().close()
        self.cdn.close()

    def route(self, request):
        if request.path in self._files or (self.mirror and request.method == "POST"):
            return super().route(request)
        for handler, pattern in _ROUTES.items():
            if match := re.fullmatch(pattern, request.target.partition("?")[0]):
                parts = {key: unquote(part) for key, part in match.groupdict().items() if part}
                return self._dispatch(handler, request, parts)
        return super().route(request)

    def _dispatch(self, handler, request, parts):
        repo = self.repos.get((parts.get("type", "model"), parts["name"]))
        if refusal := self._refusal(request, repo, for_file=handler in ("_resolve", "_cached")):
            return refusal
        revision = parts.get("revision", "main")
        if (sha := repo.resolve(revision)) is None:
            return self._error(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        return getattr(self, handler)(request, repo, sha, parts.get("path", ""))

    def _refusal(self, request, repo, *, for_file):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in ("", self.token, self.outsider_token):
            return self._error(401, "Invalid credentials in Authorization header")
        if repo is None or (repo.private and token != self.token):
            if not token:
                return self._error(401, "Invalid username or password.")
            return self._error(404, "Repository not found", "RepoNotFound")
        if repo.disabled:
            return self._error(403, "Access to this resource is disabled.")
        # Anyone may list a gated repository; only its files are closed.
        if for_file and repo.gated and token != self.token:
            message = f"Access to {repo.type} {repo.name} is restricted."
            return self._error(403 if token else 401, message, "GatedRepo")
        if for_file and self.allowance_spent:
            return self._error(402, "The download allowance is spent.", "EgressLimitReached")
        return None

    def _error(self, status, message, code=None, headers=None):
        headers = dict(headers or {})
        if not self.mirror:
            headers["X-Error-Message"] = quote(message, safe=" :/")
            if code:
                headers["X-Error-Code"] = code
        return json_reply({"error": message}, status, headers)

    def _info(self, request, repo, sha, path):
        return json_reply(
            {
                "id": repo.name,
                "sha": sha,
                "private": repo.private,
                "gated": repo.gated and "manual",
                "siblings": [{"rfilename": name} for name in sorted(repo.commits[sha])],
            }
        )

    def _tree(self, request, repo, sha, path):
        query = request.query
        recursive = query.get("recursive", "").lower() in ("true", "1")
        entries = repo.listing(sha, path.rstrip("/"), recursive=recursive)
        if path and not entries:  # Also for the path of a file: only a folder has a tree.
            return self._error(404, f"{path} does not exist on {sha}", "EntryNotFound")
        start = int(query.get("cursor", 0))
        stop = start + self.page_size
        reply = json_reply(entries[start:stop])
        if stop < len(entries):
            page = f"{request.target.partition('?')[0]}?{urlencode({**query, 'cursor': stop})}"
            reply.headers["Link"] = f'<{self.url}{page}>; rel="next"'
        return reply

    def _paths_info(self, request, repo, sha, path):
        wanted = parse_qs(request.body.decode()).get("paths", [])
        return json_reply([entry for entry in repo.listing(sha) if entry["path"] in wanted])

    def _resolve(self, request, repo, sha, path):
        file = repo.commits[sha].get(path)
        if file is None or self.mirror:
            return self._cached(request, repo, sha, path)
        headers = {"X-Repo-Commit": sha, "X-Linked-Etag": f'"{file.etag}"'}
        if file.lfs:
            headers["X-Linked-Size"] = len(file.content)
            headers["Location"] = self.cdn.sign(path, file, request.headers.get("Range"))
            return Reply(302, headers, b"Found. Redirecting.")
        if repo.private or repo.gated:  # Only public files go through the shared cache.
            return self._cached(request, repo, sha, path)
        headers["Location"] = (
            f"/api/resolve-cache/{repo.type}s/{repo.name}/{sha}/{quote(path)}"
            f"?etag=%22{file.etag}%22"
        )
        return Reply(307, headers, b"Temporary Redirect.")

    def _cached(self, request, repo, sha, path):
        headers = {"X-Repo-Commit": sha}
        if (file := repo.commits[sha].get(path)) is None:
            return self._error(404, "Entry not found", "EntryNotFound", headers)
        return file_reply(request, file.content, {**headers, "ETag": f'"{file.etag}"'})
