"""The repositories that the loopback Hub serves: commits, refs and digests, with no HTTP."""

import hashlib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

LFS_PATTERNS = ("*.safetensors", "*.bin", "*.gguf", "*.onnx", "*.parquet", "*.pt", "*.h5")


def git_blob_hash(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


class File:
    def __init__(self, content, *, lfs):
        self.content, self.lfs = content, lfs
        self.sha256 = hashlib.sha256(content).hexdigest()
        self._pointer = (
            "version https://git-lfs.github.com/spec/v1\n"
            f"oid sha256:{self.sha256}\nsize {len(content)}\n"
        ).encode()
        self.oid = git_blob_hash(self._pointer if lfs else content)
        self.etag = self.sha256 if lfs else self.oid

    def entry(self, path):
        size = len(self.content)
        entry = {"type": "file", "oid": self.oid, "size": size, "path": path}
        if self.lfs:
            entry["lfs"] = {"oid": self.sha256, "size": size, "pointerSize": len(self._pointer)}
        return entry


@dataclass
class Repo:
    name: str
    type: str = "model"
    private: bool = False
    gated: bool = False
    disabled: bool = False
    lfs: tuple = LFS_PATTERNS
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict, repr=False)

    @property
    def sha(self):
        return self.refs["main"]

    @property
    def files(self):
        return {path: file.content for path, file in self.commits[self.sha].items()}

    def etag(self, path):
        return self.commits[self.sha][path].etag

    def commit(self, changes, branch="main"):
        tree = dict(self.commits.get(self.refs.get(branch) or self.refs.get("main"), {}))
        for path, content in changes.items():
            if content is None:
                del tree[path]
            else:
                content = content.encode() if isinstance(content, str) else content
                tree[path] = File(content, lfs=any(fnmatchcase(path, p) for p in self.lfs))
        summary = (self.name, len(self.commits), [(path, tree[path].oid) for path in sorted(tree)])
        sha = hashlib.sha1(repr(summary).encode()).hexdigest()
        self.commits[sha] = tree
        self.refs[branch] = sha
        return sha

    def resolve(self, revision):
        return revision if revision in self.commits else self.refs.get(revision)

    def listing(self, sha, folder="", *, recursive=True):
        """The entries under a folder, its subfolders first, as the Hub orders them."""
        tree = self.commits[sha]
        folders = sorted({str(up) for path in tree for up in PurePosixPath(path).parents[:-1]})
        entries = [
            {"type": "directory", "oid": git_blob_hash(path.encode()), "size": 0, "path": path}
            for path in folders
        ]
        entries += [tree[path].entry(path) for path in sorted(tree)]
        prefix = f"{folder}/" if folder else ""
        return [
            entry
            for entry in entries
            if entry["path"].startswith(prefix)
            and (recursive or "/" not in entry["path"].removeprefix(prefix))
        ]
