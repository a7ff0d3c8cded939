"""What the figures are measured on."""

import mmap
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path


def processor():
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def versions():
    packages = {name: version(name) for name in ("huggingface_hub", "hf_xet", "hf_transfer")}
    programs = {
        name: re.search(r"\d+(\.\d+)+", _output(name, "--version"))[0]
        for name in ("aria2c", "curl")
    }
    everything = {"Python": platform.python_version(), **packages, **programs}
    return ", ".join(f"{name} {number}" for name, number in everything.items())


def file_system(folder):
    return _output("df", "--output=fstype", folder).split()[-1]


def touch_memory(size):
    """Use and free this much memory, so that whichever tool runs next finds it ready.

    A virtual machine hands idle pages back to its host, and their next use is several times as
    slow. Without this, a tool's time would depend on how much the one before it had just freed.
    """
    size = min(size, os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE // 2)
    mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
