"""Why there is an HTTP client of our own: it against httpx2 and aiohttp, all on uvloop.

Each reads from nginx over TLS on loopback and drops the bytes: 1 GiB in 16 MiB ranges on 16
connections, then 8,192 ranges of 16 KiB on 64. Medians of three processes each.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness.dataset import Dataset, GiB, KiB, MiB
from harness.measure import environment, measure
from harness.nginx import Nginx

CLIENTS = ("aioresilient", "httpx2", "aiohttp")
SCRIPT = Path(__file__).parent / "clients" / "transport.py"
REQUESTS = 8192
RUNS = 3


def timings(client, nginx, home, *work):
    command = [sys.executable, SCRIPT, client, nginx.file_url("file.bin"), *work]
    env = environment(home, SSL_CERT_FILE=nginx.ca_file)
    runs = [json.loads(measure(command, env=env, server=nginx).stdout) for _ in range(RUNS)]
    return {key: median(run[key] for run in runs) for key in runs[0]}


def main():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        home = Path(folder)
        with Nginx(Dataset.generate(home / "files", {"file.bin": GiB}), home) as nginx:
            print("| Client | Import | Seconds per GiB | CPU per small request |")
            print("|---|---|---|---|")
            for client in CLIENTS:
                bulk = timings(client, nginx, home, GiB, 16 * MiB, 16)
                small = timings(client, nginx, home, REQUESTS * 16 * KiB, 16 * KiB, 64)
                print(
                    f"| {client} | {bulk['import'] * 1e3:.0f} ms | {bulk['seconds']:.2f} "
                    f"| {small['cpu'] / REQUESTS * 1e6:.0f} µs |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
