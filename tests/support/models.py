"""A small model for the loopback Hub, and a way to hold its download part way.

repo = hub.add("org/model", MODEL)
with held(hub.cdn) as release:      # every reply stops after `after` bytes...
    release.set()                   # ...until this, or the end of the block
"""

import contextlib
import threading

from tests.support.data import KiB, MiB, blob

WEIGHTS = "model.safetensors"
MODEL = {
    "config.json": b'{"model_type": "bert"}',
    "tokenizer.json": b'{"version": "1.0"}',
    "pooling/config.json": b'{"mode": "mean"}',
    WEIGHTS: blob(3 * MiB),
}


@contextlib.contextmanager
def held(server, *, after=64 * KiB, when=None):
    release = threading.Event()
    bend = server.bend(stall_after=after, until=release, when=when)
    try:
        yield release
    finally:
        bend.remove()
        release.set()


def write_tree(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def beginnings(hub):
    """How often the weights were read from their first byte.

    Unlike a count of bytes, it ignores what socket buffers swallow of a range that is taken over.
    """
    return sum(not request.range or not request.range[0] for request in hub.file_requests(WEIGHTS))
