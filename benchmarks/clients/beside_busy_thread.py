"""beside_busy_thread.py busy|idle TOOL SOURCE TO [SHA256]: download while a thread runs Python.

The thread starts after the tool's import. It prints the thread's longest stall in seconds, and the
peak memory of this process and its worker together, in bytes.
"""

import atexit
import resource
import subprocess
import sys
import threading
import time

mode, tool, source, to, *digest = sys.argv[1:]
longest_stall = 0.0


def spin():
    global longest_stall
    last = time.monotonic()
    while True:
        now = time.monotonic()
        longest_stall, last = max(longest_stall, now - last), now


@atexit.register  # First, and so it runs after aioresilient has waited for its worker.
def report():
    peaks = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(longest_stall, 1024 * sum(usage.ru_maxrss for usage in peaks))


if tool == "hf_transfer":
    import hf_transfer
else:
    from aioresilient import sync

if mode == "busy":
    threading.Thread(target=spin, daemon=True).start()

if tool == "hf_transfer":
    hf_transfer.download(source, to, max_files=100, chunk_size=10 << 20)
    # Not hashlib, which would wait for the GIL after every block.
    assert digest[0] in subprocess.check_output(["openssl", "dgst", "-sha256", to], text=True)
elif digest:
    sync.fetch(source, to, sha256=digest[0])
else:
    sync.prefetch(source, to)
