"""Each kind of file that takes its own way through the engine, and a client with short limits.

    @every_kind                         # or kinds(large=True, digest=False), to choose
    def test_it(kind, server, tmp_path):
        manifest = kind.serve(server)   # several servers are mirrors of one another
        assert download(manifest, tmp_path, read=0.2) == kind.content

`download` takes `Client`'s options and the fields of the engine's `Timeouts`.
"""

import functools
import json
from dataclasses import dataclass, replace
from unittest import mock

import pytest

from aioresilient import Backoff, Client, Manifest, Retry
from aioresilient._api.client import with_timeouts
from aioresilient._model.settings import Timeouts
from aioresilient._sources.http.source import HttpSource
from tests.support.data import KiB, MiB, blob, sha256

NAME = "file.bin"
BRISK = Backoff(initial=0.005, maximum=0.05)

_content = functools.cache(blob)


@dataclass(frozen=True)
class Kind:
    large: bool
    size: bool
    digest: bool
    validator: bool

    def __str__(self):
        known = [name for name in ("size", "digest", "validator") if getattr(self, name)]
        return "-".join(["large" if self.large else "small", *known])

    @property
    def content(self):
        return _content(6 * MiB + 1 if self.large else 100 * KiB)

    @property
    def other_content(self):
        return _content(len(self.content), "other")

    def serve(self, *servers):
        urls = [server.put(NAME, self.content) for server in servers]
        for server in () if self.validator else servers:
            server.bend(without("ETag", "Last-Modified"))
        return manifest_of({NAME: self.content}, urls=urls, size=self.size, digest=self.digest)


# With a digest, the engine looks at no validator.
KINDS = [
    Kind(large, size, digest, validator)
    for large in (False, True)
    for size in (False, True)
    for digest, validator in ((False, False), (False, True), (True, False))
]


def kinds(where=None, **traits):
    chosen = [kind for kind in KINDS if replace(kind, **traits) == kind]
    return pytest.mark.parametrize("kind", list(filter(where, chosen)), ids=str)


every_kind = kinds()


def split_at_once(test):
    """For a test of what happens between ranges: each server is taken to have passed the probe.

    Or else, on loopback, the first request might bring the whole file before any other is made.
    """
    return mock.patch.object(HttpSource, "random_access", True)(test)


def manifest_of(files, *, urls=None, bases=None, size=True, digest=True):
    def entry(path, content):
        fields = {"path": path, "urls": urls or [f"{base}/{path}" for base in bases]}
        fields |= {"size": len(content)} if size else {}
        return fields | ({"sha256": sha256(content)} if digest else {})

    return Manifest.from_json(json.dumps({"files": [entry(*file) for file in files.items()]}))


def without(*names):
    """A bend that takes headers out of a reply."""

    def bend(request, reply):
        for name in names:
            reply.headers.pop(name, None)

    return bend


def brisk(timeout=30):
    """The default policy with short waits, giving up after `timeout` s without progress."""
    return Retry(attempts=None, timeout=timeout, backoff=BRISK)


def client(*, retry=None, **options):
    """`options` are those of `Client`, and the fields of the engine's `Timeouts`."""
    times = {name: options.pop(name) for name in Timeouts.__slots__ if name in options}
    timeouts = Timeouts(**{"read": 30, "first_reply": 30, **times})
    return with_timeouts(Client(retry=retry or brisk(), **options), timeouts)


def download_all(source, folder, *, progress=None, include=None, **options):
    with client(**options) as made:
        options = {"progress": progress, "include": include, "timeout": 60}
        return made.start_prefetch(source, folder, **options).result()


def download(manifest, folder, **options):
    download_all(manifest, folder, **options)
    return (folder / NAME).read_bytes()
