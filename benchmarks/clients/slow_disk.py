"""slow_disk.py RATE ARGUMENT...: run aioresilient on a disk that takes RATE bytes a second."""

import os
import runpy
import sys
import threading
import time

RATE = float(sys.argv.pop(1))
disk = threading.Lock()


def slowed(write):
    def slow_write(*arguments):
        with disk:
            written = write(*arguments)
            time.sleep(written / RATE)
        return written

    return slow_write


os.pwrite, os.pwritev = slowed(os.pwrite), slowed(os.pwritev)
runpy.run_module("aioresilient", run_name="__main__")
