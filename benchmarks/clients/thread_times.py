"""thread_times.py ARGUMENT...: run aioresilient, and print its threads' CPU seconds by kind."""

import json
import os
import threading
import time
from collections import Counter

from aioresilient._cli import main

seconds = Counter()
run, leave = threading.Thread.run, os._exit


def count(thread):
    clock = time.pthread_getcpuclockid(thread.ident)
    seconds[thread.name.removeprefix("aioresilient-")] += time.clock_gettime(clock)


def run_and_count(thread):
    run(thread)
    count(thread)


def print_and_leave(status):
    for thread in threading.enumerate():
        count(thread)
    print(json.dumps(seconds), flush=True)
    leave(status)


threading.Thread.run, os._exit = run_and_count, print_and_leave
main()
