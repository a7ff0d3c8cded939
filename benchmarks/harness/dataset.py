"""A folder of files to serve, with the digests that every tool's output is checked against."""

import hashlib
import random
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
LFS_SUFFIXES = (".safetensors", ".bin")
TENSORS = 60  # In each file of weights.


class WrongOutput(Exception):
    """A tool claimed success, but did not do the job."""


@dataclass(frozen=True)
class File:
    path: str
    size: int
    sha256: str
    git_hash: str | None  # None for an LFS file.

    @property
    def lfs(self):
        return self.git_hash is None


@dataclass(frozen=True)
class Dataset:
    folder: Path
    files: list[File]
    earlier: "Dataset | None" = None

    @classmethod
    def generate(cls, folder, sizes):
        """Fill a folder from `{path: size}`. Nothing repeats, or Xet would store it once."""
        for path, size in sizes.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            noise = random.Random(path)
            with open(folder / path, "wb") as file:
                for offset in range(0, size, MiB):
                    file.write(noise.randbytes(min(MiB, size - offset)))
        return cls.scan(folder)

    @classmethod
    def scan(cls, folder):
        """Describe the files that a folder already holds."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        return cls(folder, [_describe(path, folder) for path in paths])

    def updated(self, folder, share):
        """A next version in `folder`, in which this share of the tensors has changed."""
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        for each in (file for file in self.files if file.lfs):
            noise, length = random.Random(f"next {each.path}"), each.size // TENSORS
            with open(folder / each.path, "r+b") as file:
                for tensor in noise.sample(range(TENSORS), round(share * TENSORS)):
                    file.seek(tensor * length)
                    file.write(noise.randbytes(length))
        return replace(self.scan(folder), earlier=self)

    @property
    def size(self):
        return sum(file.size for file in self.files)

    def check(self, folder):
        for file in self.files:
            if not (folder / file.path).is_file():
                raise WrongOutput(f"{file.path} is missing")
            if _sha256(folder / file.path) != file.sha256:
                raise WrongOutput(f"{file.path} has the wrong content")


def _describe(path, folder):
    size, git_hash = path.stat().st_size, None
    if path.suffix not in LFS_SUFFIXES:
        git_hash = hashlib.sha1(b"blob %d\0%b" % (size, path.read_bytes())).hexdigest()
    return File(path.relative_to(folder).as_posix(), size, _sha256(path), git_hash)


def _sha256(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
