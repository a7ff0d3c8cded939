"""The installed FlashInfer's loader and pins, made to run without torch, CUDA or NVIDIA's server.

    repository = make_repository(lambda folder: {"a.cubin": b"..."})   # {path: content}
    write_package(folder, repository)   # then put `folder` on PYTHONPATH

The package has FlashInfer's real `cubin_loader.py`, and its real `artifacts.py` with the hashes of
this repository's lists. The rest is stubs, since the real modules import GPU libraries.
"""

import ctypes
import hashlib
import importlib.util
import os
import re
from pathlib import Path

from aioresilient.integrations.flashinfer._pins import pinned_lists

# There is no fallback to NVIDIA's address: without the variable, importing the stub fails.
_ENV = """
import os, pathlib
assert os.environ["FLASHINFER_CUBINS_REPOSITORY"].startswith("http://127.0.0.1:")
FLASHINFER_CUBIN_DIR = pathlib.Path(os.environ["FLASHINFER_CUBIN_DIR"])
"""
_CORE = "import logging\nlogger = logging.getLogger('flashinfer.jit')\n"


def installed():
    """The folder of the real package, or None."""
    spec = importlib.util.find_spec("flashinfer")
    return spec and Path(spec.origin).parent


def make_repository(files_of):
    """`files_of(folder)` gives the `{name: content}` that each pinned list is to name."""
    repository = {}
    for path in pinned_lists():
        folder = path.removesuffix("checksums.txt")
        files = files_of(folder)
        lines = (f"{_sha256(content)}  {name}\n" for name, content in files.items())
        repository[path] = "".join(lines).encode()
        repository |= {folder + name: content for name, content in files.items()}
    return repository


def write_package(folder, repository):
    hashes = {real: _sha256(repository[path]) for path, real in pinned_lists().items()}
    artifacts = (installed() / "artifacts.py").read_text()
    modules = {
        "__init__": "",
        "artifacts": re.sub("[0-9a-f]{64}", lambda real: hashes.get(real[0], real[0]), artifacts),
        "jit/__init__": "",
        "jit/core": _CORE,
        "jit/cubin_loader": (installed() / "jit/cubin_loader.py").read_text(),
        "jit/env": _ENV,
    }
    (folder / "flashinfer/jit").mkdir(parents=True)
    for name, source in modules.items():
        (folder / f"flashinfer/{name}.py").write_text(source)


def ask(shim, name, sha256):
    """What FlashInfer's `getCubin` returns inside a library that is built from shim.cpp."""
    shim.ask.restype = ctypes.c_void_p
    size = ctypes.c_int()
    address = shim.ask(os.fsencode(name), os.fsencode(sha256), ctypes.byref(size))
    return ctypes.string_at(address, size.value)


def _sha256(content):
    return hashlib.sha256(content).hexdigest()
