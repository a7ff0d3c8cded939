"""What the figures were measured on."""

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
    packages = {name: version(name) for name in ("huggingface_hub", "hf_transfer")}
    programs = {
        name: re.search(r"\d+(\.\d+)+", _output(name, "--version"))[0]
        for name in ("aria2c", "curl")
    }
    everything = {"Python": platform.python_version(), **packages, **programs}
    return ", ".join(f"{name} {number}" for name, number in everything.items())


def file_system(folder):
    return _output("df", "--output=fstype", folder).split()[-1]


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
