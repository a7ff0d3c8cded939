"""When a revision in the Hugging Face cache was last used: the mtime of its snapshot folder.

Many mounts keep no access times, and a file of our own would cost every hit a write.
"""

import contextlib
import os


def record_use(snapshot: str) -> None:
    with contextlib.suppress(OSError):  # A cache that cannot be written still serves hits.
        os.utime(snapshot)
