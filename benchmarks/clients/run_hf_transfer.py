"""run_hf_transfer.py LIST PROCESSES: fetch each `URL PATH` line with hf_transfer."""

import os
import sys

import hf_transfer


def download(line):
    url, path = line.rstrip("\n").split(" ", 1)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    hf_transfer.download(url, path, max_files=100, chunk_size=10 << 20)


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        lines = file.readlines()
    processes = min(int(sys.argv[2]), len(lines))
    if processes == 1:
        for line in lines:
            download(line)
    else:  # Threads would not help: a download holds the GIL.
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(processes) as pool:
            pool.map(download, lines, chunksize=1)
