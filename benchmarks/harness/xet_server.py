"""The process behind `XetOrigin`: the shaped server, with its LFS files in Xet as well.

Tokens and reconstructions come from the Hub's address, and xorbs from the CDN's, in the same shape
as any other reply. The storage is that of the tests' Xet server. It compresses nothing.
"""

import json
import os
import re
import time

from harness.routes import COMMIT, EARLIER_COMMIT, REPO, Reply, Routes, json_reply, span_of
from harness.shaped_server import ShapedServer, serve
from tests.support.xet_store import XetStore

_TOKEN = re.compile(rf"/api/models/{REPO}/xet-read-token/\w+")
_RECONSTRUCTION = re.compile(r"/v([12])/reconstructions/(\w+)")
_XORB = re.compile(r"/xorbs/(\w+)\?signed=(\d+)-(\d+)")
_IN_MEMORY = "/proc/self/fd"


class XetRoutes:
    def __init__(self, dataset, *, hub_url, cdn_url):
        self._hub_url, self._cdn_url = hub_url, cdn_url
        self._store, self._xorbs, self._commits = XetStore(), {}, {}
        for commit, version in [(EARLIER_COMMIT, dataset.earlier), (COMMIT, dataset)]:
            if version is not None:
                ids = {f.path: self._add(version.folder / f.path) for f in version.files if f.lfs}
                self._commits[commit] = Routes(
                    version, hub_url=hub_url, cdn_url=cdn_url, commit=commit, xet_ids=ids
                )

    def answer(self, target, range_header):
        if _TOKEN.fullmatch(target):
            return self._token()
        if match := _RECONSTRUCTION.fullmatch(target):
            span = span_of(range_header, 1 << 60)
            found = self._store.reconstruction(
                match[2], span and (span.start, span.stop), self._sign, version=int(match[1])
            )
            return json_reply(json.dumps(found).encode(), {}) if found else Reply(416, {})
        if match := _XORB.fullmatch(target):
            path, first, last = self._xorbs[match[1]], int(match[2]), int(match[3])
            headers = {"Content-Range": f"bytes {first}-{last}/{os.path.getsize(path)}"}
            return Reply(206, headers, file=path, span=range(first, last + 1))
        commit = EARLIER_COMMIT if EARLIER_COMMIT in target else COMMIT
        return self._commits[commit].answer(target, range_header)

    def _add(self, path):
        """Its new xorbs become files in memory, which `sendfile` can read."""
        file_id = self._store.add(path.read_bytes())
        while self._store.xorbs:
            xorb, content = self._store.xorbs.popitem()
            with open(os.memfd_create(xorb), "wb", closefd=False) as file:
                file.write(content)
                self._xorbs[xorb] = f"{_IN_MEMORY}/{file.fileno()}"
        return file_id

    def _sign(self, xorb, first, last):
        return f"{self._cdn_url}/xorbs/{xorb}?signed={first}-{last}"

    def _token(self):
        token = {"casUrl": self._hub_url, "accessToken": "dummy", "exp": int(time.time()) + 900}
        names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
        return json_reply(json.dumps(token).encode(), dict(zip(names, token.values(), strict=True)))


class ShapedXet(ShapedServer):
    routes = XetRoutes

    def _send_file(self, sock, reply, pacer):
        with self._lock:
            self._traffic.xorbs += reply.file.startswith(_IN_MEMORY)
        super()._send_file(sock, reply, pacer)


if __name__ == "__main__":
    serve(ShapedXet)
