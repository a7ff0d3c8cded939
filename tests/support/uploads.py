"""Files to upload, and uploading and downloading them with short limits."""

import asyncio
import tempfile
from pathlib import Path

from tests.support.data import KiB, MiB, blob
from tests.support.kinds import client, download_all

URL = "s3://bucket/p/"
LARGE = "model.bin"
FILES = {
    LARGE: blob(10 * MiB + 1),
    "config.json": b"{}",
    "empty": b"",
    "a b/ü+%&=?#.txt": blob(300 * KiB, "odd"),
}
"""The large one is three parts."""


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def put(source, url=URL, *, using=None, **options):
    """`using` has the options of `tests.support.kinds.client`."""
    with client(**(using or {})) as made:
        return asyncio.run(made.upload(source, url, **{"timeout": 60, **options}))


def get(url=URL, **options):
    """The files that a download gives, by path."""
    with tempfile.TemporaryDirectory() as folder:
        download_all(url, folder, **options)
        paths = (path for path in Path(folder).rglob("*") if ".aioresilient" not in path.parts)
        return {str(p.relative_to(folder)): p.read_bytes() for p in paths if p.is_file()}
