"""A loopback repository of kernels. tests/conftest.py keeps FlashInfer from NVIDIA's."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest

from aioresilient.integrations import flashinfer
from tests.support.flashinfer import installed, make_repository, write_package


@pytest.fixture(autouse=True)
def cache(server, tmp_path, monkeypatch, _isolated_environment):
    monkeypatch.setenv("FLASHINFER_CUBINS_REPOSITORY", server.url)
    monkeypatch.setenv("FLASHINFER_CUBIN_DIR", str(tmp_path / "cubins"))
    return tmp_path / "cubins"


@pytest.fixture(params=["blocking", "async"])
def call(request):
    """Call a function of the integration by name, in either form."""

    def call(name, *args, **options):
        if request.param == "blocking":
            return getattr(flashinfer, name)(*args, **options)
        return asyncio.run(getattr(flashinfer, f"{name}_async")(*args, **options))

    return call


@pytest.fixture(scope="session")
def package():
    return installed() or pytest.skip("needs flashinfer-python, which may be installed --no-deps")


@pytest.fixture(scope="session")
def library(package, tmp_path_factory):
    """The path of a real shared library, built with FlashInfer's header."""
    compiler = shutil.which("g++") or pytest.skip("needs g++")
    path = tmp_path_factory.mktemp("library") / "shim.so"
    options = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-I", package / "data/include"]
    subprocess.run(
        [compiler, *options, Path(__file__).with_name("shim.cpp"), "-o", path], check=True
    )
    return path


@pytest.fixture
def repository(package, server, tmp_path, monkeypatch):
    """`{path: content}` of what the server has and FlashInfer pins, also in child processes."""
    files = make_repository(
        lambda folder: {
            "a.cubin": f"\0a of {folder}".encode(),
            "b.cubin": f"\0b of {folder}".encode(),
            "include/empty.h": b"",
        }
    )
    for path, content in files.items():
        server.put(path, content)
    write_package(tmp_path / "site", files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    return files
