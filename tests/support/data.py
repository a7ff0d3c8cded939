"""Content for tests: `blob(size, seed)`, its `sha256`, and `read_tree(folder)` to compare with."""

import hashlib
import random
from pathlib import Path

KiB, MiB = 1 << 10, 1 << 20


def blob(size, seed=0):
    """Incompressible bytes, the same for the same size and seed (a number or text)."""
    source = random.Random(seed)
    return b"".join(source.randbytes(min(MiB, size - at)) for at in range(0, size, MiB))


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def read_tree(folder):
    """`{relative path: content}` of the files under a folder, leaving out downloaders' state."""
    paths = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in paths.items()
        if path.is_file() and not name.startswith((".cache/", ".aioresilient/"))
    }
