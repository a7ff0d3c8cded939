"""The loopback Hub's CDN: a `Server` that serves LFS files to signed URLs only."""

import hmac
import sys
import time
from urllib.parse import quote

from tests.support.messages import Reply, file_reply
from tests.support.server import Server

# Only Linux answers on all of 127/8. Elsewhere the port alone makes it another origin.
HOST = "127.0.0.2" if sys.platform == "linux" else "127.0.0.1"


class Cdn(Server):
    def __init__(self, *, tls=False):
        self.lifetime = 3600
        self._key = 0
        self._blobs = {}
        super().__init__(tls=tls, host=HOST)

    def expire(self):
        """Void every URL signed so far."""
        self._key += 1

    def sign(self, path, file, byte_range=None):
        self._blobs[file.sha256] = file
        # Both the quotes and the escapes are signed, so a client that normalises them is refused.
        disposition = "inline%3B+filename*%3DUTF-8''" + quote(path.rpartition("/")[2])
        target = (
            f"/lfs/{file.sha256}/{quote(path)}?response-content-disposition={disposition}"
            f"&Expires={int(time.time() + self.lifetime)}"
        )
        if byte_range:
            target += f"&ByteRange={quote(byte_range)}"
        return f"{self.url}{target}&Signature={self._signature(target)}"

    def route(self, request):
        if not request.path.startswith("/lfs/"):
            return super().route(request)
        target, _, signature = request.target.rpartition("&Signature=")
        if signature != self._signature(target) or int(request.query["Expires"]) < time.time():
            return Reply(403, body=b"Auth failed: the signature is invalid or has expired")
        if request.query.get("ByteRange") not in (None, request.headers.get("Range")):
            return Reply(403, body=b"Auth failed: invalid range")
        file = self._blobs[request.path.split("/")[2]]
        # The real CDN's ETag is not the file's digest either.
        return file_reply(request, file.content, {"ETag": f'"{file.sha256[::-1]}"'})

    def _signature(self, target):
        return hmac.new(b"%d" % self._key, target.encode(), "sha1").hexdigest()
