"""One set of files on a loopback Hub, bound for each kind of destination.

    target = make_target(kind, hub, folder, files)    # `kind` is one of KINDS
    target.get()                # the blocking call; `target.call(client)` for any other
    target.moved                # bytes of files that the servers have sent since `hub.reset()`
    target.check_nothing_wrong()    # promise 1, at any moment
    target.check_done()             # all is there, and nothing is left over
    target.journaled()          # the bytes that partial files hold, by their journals

A single file is the largest of `files`. An existing folder holds an old version of each file.
"""

import json
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path

from aioresilient import Manifest, sync
from aioresilient._store.journal import parse_journal
from tests.support.data import sha256
from tests.support.messages import bytes_of_files

WITH_DIGEST = ("cache", "new-folder", "old-folder", "file")
KINDS = (*WITH_DIGEST, "new-folder-no-digest", "old-folder-no-digest", "file-no-digest")


@dataclass
class Call:
    method: str
    source: object
    options: dict

    def __call__(self, client, **options):
        return getattr(client, self.method)(self.source, **{**self.options, **options})


@dataclass
class Target:
    kind: str
    hub: object
    base: Path
    root: Path
    files: dict
    old: dict
    call: Call
    _release: threading.Event = field(default_factory=threading.Event)

    def get(self, **options):
        return self.call(sync, **options)

    @property
    def size(self):
        return sum(map(len, self.files.values()))

    @property
    def moved(self):
        plain = [
            request for request in self.hub.matching("/plain/") if request.status in (200, 206)
        ]
        return self.hub.file_bytes() + bytes_of_files(plain)

    def bend(self, fn=None, *, when="", **options):
        """Bend the replies that carry a file whose path holds `when`, on either server."""

        def carries(request):
            places = ("/resolve-cache/", "/plain/")
            return when in request.path and any(place in request.path for place in places)

        return (
            self.hub.bend(fn, when=carries, **options),
            self.hub.cdn.bend(fn, when=when, **options),
        )

    def hold_back(self, after, *, when=""):
        """Send nothing from offset `after` on, until `unbend`."""
        release = self._release = threading.Event()

        def stall(request, reply):
            # Cut, not continued: another connection may have been given the rest meanwhile.
            reply.stall_after = reply.cut_after = max(0, after - (request.range or (0,))[0])
            reply.until = release

        self.bend(stall, when=when)

    def unbend(self):
        self.hub.unbend()
        self.hub.cdn.unbend()
        self._release.set()

    def found(self):
        contents = {name: _read(self.root / name) for name in self.files}
        return {name: content for name, content in contents.items() if content is not None}

    def check_nothing_wrong(self):
        refs = self.root.parents[1] / "refs" / "main"
        claims_whole = refs.exists() if self.kind == "cache" else False
        claims_whole |= self.kind.startswith("new") and self.root.exists()
        found = self.found()
        for name, content in found.items():
            assert content in (self.files[name], self.old.get(name)), f"{name} holds wrong bytes"
        missing = set(self.files if claims_whole else self.old) - set(found)
        assert not missing, f"{sorted(missing)} are missing"

    def check_done(self):
        self.check_nothing_wrong()
        found = self.found()
        assert not [name for name in self.files if found.get(name) != self.files[name]]
        assert not (left := self.leftovers()), f"{left} are left over"

    def leftovers(self):
        return [
            f"{folder}/{name}"
            for folder, folders, names in os.walk(self.base)
            for name in folders + names
            if name.endswith((".journal", ".data", ".model.aioresilient"))
            or (name.endswith(".lock") and "/.locks/" not in folder)
            # The few bytes of a ref or a listing belong to no file, and are left to `clean`.
            or (name.endswith(".tmp") and not name.startswith("."))
        ]

    def partials(self, suffix=".data"):
        return sorted(Path(path) for path in self.leftovers() if path.endswith(suffix))

    def journaled(self):
        best = {}
        for path in self.partials(".journal"):
            parsed = parse_journal(_read(path) or b"")
            if parsed and path.with_suffix(".data").exists():
                key = path.name.partition(".")[0]
                best[key] = max(best.get(key, 0), parsed[1].total)
        return sum(best.values())


def make_target(kind, hub, base, files, *, name="org/model"):
    base, old = Path(base), {}
    root = base / "model"
    if kind.startswith("file"):
        path = max(files, key=lambda path: len(files[path]))
        root, files = base, {os.path.basename(path): files[path]}
    urls = {path: hub.put(f"/plain/{name}/{path}", content) for path, content in files.items()}
    if kind.startswith("old"):
        old = {path: content[::-1] + b"old" * (len(content) % 2) for path, content in files.items()}
        for path, content in old.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
    if kind.startswith("file"):
        [(path, content)] = files.items()
        digest = sha256(content) if kind in WITH_DIGEST else None
        call = Call("fetch", urls[path], {"to": root / path, "sha256": digest})
    elif kind not in WITH_DIGEST:
        listed = [{"path": path, "url": url} for path, url in urls.items()]
        for entry in listed if old else ():
            entry["size"] = len(files[entry["path"]])
        call = Call("prefetch", Manifest.from_json(json.dumps({"files": listed})), {"to": root})
    elif kind == "cache":
        root = base / f"models--{name.replace('/', '--')}" / "snapshots" / hub.add(name, files).sha
        call = Call("prefetch", name, {"cache_dir": base})
    else:
        hub.add(name, files)
        call = Call("prefetch", name, {"to": root})
    return Target(kind, hub, base, root, files, old, call)


def _read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
