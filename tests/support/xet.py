"""A loopback Hub whose LFS files are also in Xet. `tests.support.hub` describes the rest of it.

The fixture `xet_hub` sets HF_ENDPOINT and turns Xet on. Without pytest: `with XetHub() as hub`.

    hub.xet                         # the Xet service, a `Server`. Its xorbs are on the same one
    hub.xet.store.xorb_size = n     # before a file is first listed
    hub.xet.trims = False           # a ranged reconstruction has whole terms
    hub.xet.versions = (1,)         # 404 for /v2/
    hub.xet.expire()                # voids the tokens issued so far
    hub.xet_requests()              # for tokens and reconstructions

A token is good only for the files of its commit. For `when=`: "/xet-read-token/" on the Hub, and
"/reconstructions/" on the service.
"""

import json
import re
import threading
import time

import pytest

from tests.support import environment
from tests.support.hub import Hub
from tests.support.messages import Reply, file_reply, json_reply
from tests.support.server import Server
from tests.support.xet_store import XetStore

_TOKEN = r"/api/(?P<type>model|dataset|space)s/(?P<name>.+)/xet-read-token/(?P<revision>[^/]+)"
_RECONSTRUCTION = r"/v(\d)/reconstructions/([0-9a-f]{64})"


class XetServer(Server):
    def __init__(self):
        self.store = XetStore()
        self.trims = True
        self.versions = (1, 2)
        self._scopes = []
        super().__init__()

    def issue(self, file_ids):
        self._scopes.append(scope := set(file_ids))
        return f"xet_{id(scope)}"

    def expire(self):
        for scope in self._scopes:
            scope.clear()

    def route(self, request):
        if request.path.startswith("/xorbs/"):
            if request.headers.get("Range") != f"bytes={request.query['signed']}":
                return Reply(403, body=b"The range is not the one that was signed")
            return file_reply(request, self.store.xorbs[request.path.rpartition("/")[2]], {})
        match = re.fullmatch(_RECONSTRUCTION, request.path)
        if not match or int(match[1]) not in self.versions:
            return Reply(404)
        bearer = request.headers.get("Authorization")
        if not any(bearer == f"Bearer xet_{id(s)}" and match[2] in s for s in self._scopes):
            return Reply(401)
        found = self.store.reconstruction(
            match[2], request.range, self._sign, version=int(match[1]), trim=self.trims
        )
        return json_reply(found) if found else Reply(416)

    def _sign(self, xorb, first, last):
        return f"{self.url}/xorbs/{xorb}?signed={first}-{last}"


class XetHub(Hub):
    def __init__(self):
        self.xet = XetServer()
        self._ids = {}
        self._storing = threading.Lock()
        super().__init__()

    def xet_requests(self):
        return self.matching("/xet-read-token/") + self.xet.requests

    def reset(self):
        super().reset()
        self.xet.reset()

    def close(self):
        super().close()
        self.xet.close()

    def file_ids(self, repo, sha):
        """By path. Files are stored in the order of their commits, as if they had been uploaded."""
        with self._storing:
            for file in (file for tree in repo.commits.values() for file in tree.values()):
                if file.lfs and file.sha256 not in self._ids:
                    self._ids[file.sha256] = self.xet.store.add(file.content)
        return {path: self._ids[f.sha256] for path, f in repo.commits[sha].items() if f.lfs}

    def route(self, request):
        if match := re.fullmatch(_TOKEN, request.path):
            return self._dispatch("_xet_token", request, match.groupdict())
        return super().route(request)

    def _xet_token(self, request, repo, sha, path):
        if refusal := self._refusal(request, repo, for_file=True):
            return refusal
        token, ends = self.xet.issue(self.file_ids(repo, sha).values()), int(time.time()) + 900
        headers = {
            "X-Xet-Cas-Url": self.xet.url,
            "X-Xet-Access-Token": token,
            "X-Xet-Token-Expiration": ends,
        }
        return json_reply({"casUrl": self.xet.url, "accessToken": token, "exp": ends}, 200, headers)

    def _tree(self, request, repo, sha, path):
        reply, ids = super()._tree(request, repo, sha, path), self.file_ids(repo, sha)
        if reply.status == 200:
            entries = json.loads(reply.body)
            for entry in entries:
                if entry["path"] in ids:
                    entry["xetHash"] = ids[entry["path"]]
            reply.body = json.dumps(entries).encode()
        return reply

    def _resolve(self, request, repo, sha, path):
        reply = super()._resolve(request, repo, sha, path)
        if file_id := self.file_ids(repo, sha).get(path):
            route = f"{self.url}/api/{repo.type}s/{repo.name}/xet-read-token/{sha}"
            reply.headers.update({"X-Xet-Hash": file_id, "Link": f'<{route}>; rel="xet-auth"'})
        return reply


@pytest.fixture
def xet_hub(monkeypatch, _isolated_environment):
    with XetHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.delenv("HF_HUB_DISABLE_XET")
        environment.reload_hub_constants()
        yield hub
