"""One kernel, from the cache or from a loopback repository."""

import os
import sys
from importlib import metadata

import pytest

from aioresilient.integrations.flashinfer import get_cubin
from aioresilient.integrations.flashinfer._environment import cache_folder
from aioresilient.testing import no_waits
from tests.support.data import KiB, blob, sha256
from tests.support.messages import corrupt
from tests.support.processes import run_python

NAME = "0123abcd/fmha/kernel.v2.cubin"
CUBIN = b"\x7fELF\0\0" + blob(20 * KiB)
SHA256 = sha256(CUBIN)


@pytest.fixture(autouse=True)
def _served(server):
    server.put(NAME, CUBIN)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", [NAME, NAME.removesuffix(".cubin"), NAME.replace("/", "//")])
def test_a_miss_is_one_request_and_lands_where_flashinfer_looks(call, server, cache, name):
    assert call("get_cubin", name, SHA256) == CUBIN
    assert call("get_cubin", name, SHA256.upper()) == CUBIN
    assert [request.path for request in server.requests] == [f"/{NAME}"]
    assert (cache / NAME).read_bytes() == CUBIN
    assert (cache / f"{NAME}.lock").exists()


@pytest.mark.parametrize(
    "arguments", [("meta", ".h"), ("meta.h", ".h"), ("meta.h", ""), ("meta.h",)]
)
def test_headers_come_the_same_way(server, arguments):
    server.put("meta.h", b"#pragma once")
    assert get_cubin(arguments[0], sha256(b"#pragma once"), *arguments[1:]) == b"#pragma once"


def test_an_empty_file_is_a_hit_too(server, cache, caplog):
    put(cache / "empty.h", b"")
    assert get_cubin("empty.h", sha256(b"")) == b""
    assert not server.requests
    assert not caplog.records


def test_a_hit_neither_imports_the_engine_nor_starts_a_thread_nor_writes(cache):
    put(cache / NAME, CUBIN)
    code = """
        import sys, threading
        from aioresilient.integrations.flashinfer import get_cubin

        print(len(get_cubin(*sys.argv[1:])), threading.active_count())
        print({"aioresilient._engine.engine", "flashinfer"} & set(sys.modules))
    """
    done = run_python(code, NAME, SHA256)
    assert done.stdout == f"{len(CUBIN)} 1\nset()\n", done.stderr
    assert [path for path in cache.rglob("*") if not path.is_dir()] == [cache / NAME]


@pytest.mark.parametrize("damaged", [b"", CUBIN[:100], CUBIN[::-1]], ids=["empty", "cut", "wrong"])
def test_a_damaged_copy_is_fetched_again(call, cache, damaged):
    put(cache / NAME, damaged)
    assert call("get_cubin", NAME, SHA256) == CUBIN
    assert (cache / NAME).read_bytes() == CUBIN


def test_a_refusal_by_the_cdn_and_a_damaged_reply_are_retried(server):
    server.refuse(403, times=2)
    server.bend(corrupt, when=lambda _: len(server.requests) == 3)
    with no_waits():
        assert get_cubin(NAME, SHA256) == CUBIN
    assert len(server.requests) == 4


def test_wrong_bytes_are_never_published(call, server, cache, caplog):
    server.bend(corrupt)
    with no_waits():
        assert call("get_cubin", NAME, SHA256) == b""
    assert not (cache / NAME).exists()
    assert SHA256 in caplog.text


def test_a_missing_kernel_is_not_asked_for_again(call, server, caplog):
    assert call("get_cubin", "absent", SHA256) == b""
    assert len(server.requests) == 1
    assert "absent.cubin" in caplog.text


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{outside}", "a\0b"])
def test_a_name_cannot_leave_the_cache(server, cache, caplog, name):
    cache.mkdir()
    outside = put(cache.parent / "outside.cubin", CUBIN)
    assert get_cubin(name.format(outside=outside), SHA256) == b""
    assert not server.requests
    assert "Cannot get the kernel" in caplog.text


def test_a_kernel_is_fetched_once_however_many_ranks_ask(server):
    code = """
        import hashlib, multiprocessing, os, sys
        from aioresilient.integrations.flashinfer import get_cubin

        def rank():
            start.wait()
            os.write(1, hashlib.sha256(get_cubin(*sys.argv[1:])).hexdigest().encode() + b"\\n")

        fork = multiprocessing.get_context("fork")
        start = fork.Barrier(8)
        for _ in range(8):
            fork.Process(target=rank).start()
    """
    server.bend(delay=0.5)
    done = run_python(code, NAME, SHA256)
    assert done.stdout.split() == [SHA256] * 8, done.stderr
    assert len(server.requests) == 1


def test_load_cubin_gives_no_bytes_for_a_missing_or_wrong_file(call, tmp_path):
    path = put(tmp_path / "a.cubin", CUBIN)
    assert call("load_cubin", path, SHA256) == CUBIN
    assert call("load_cubin", path, sha256(b"other")) == b""
    assert call("load_cubin", tmp_path / "absent", SHA256) == b""
    assert call("load_cubin", tmp_path, SHA256) == b""


def test_no_download_serves_only_the_cache(call, server, cache, monkeypatch):
    monkeypatch.setenv("FLASHINFER_NO_DOWNLOAD", "1")
    with pytest.raises(RuntimeError, match="aioresilient cubins"):
        call("get_cubin", NAME, SHA256)
    put(cache / NAME, CUBIN)
    assert call("get_cubin", NAME, SHA256) == CUBIN
    assert not server.requests


def test_checksums_can_be_turned_off(server, monkeypatch):
    monkeypatch.setenv("FLASHINFER_CUBIN_CHECKSUM_DISABLED", "1")
    assert get_cubin(NAME, "unknown") == get_cubin(NAME, "") == CUBIN
    assert len(server.requests) == 1


def test_the_repository_may_be_a_folder(tmp_path, cache, monkeypatch):
    put(tmp_path / "mirror" / NAME, CUBIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLASHINFER_CUBINS_REPOSITORY", "mirror")
    assert get_cubin(NAME, SHA256) == (cache / NAME).read_bytes() == CUBIN


def test_the_cache_is_under_the_workspace_or_else_at_home(monkeypatch):
    monkeypatch.delenv("FLASHINFER_CUBIN_DIR")
    monkeypatch.setenv("FLASHINFER_WORKSPACE_BASE", "/workspace")
    assert cache_folder() == "/workspace/.cache/flashinfer/cubins"
    monkeypatch.delenv("FLASHINFER_WORKSPACE_BASE")
    assert cache_folder() == os.path.expanduser("~/.cache/flashinfer/cubins")


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize(("stale", "unchecked"), [(False, ""), (True, ""), (True, "1")])
def test_the_cubin_package_counts_if_it_matches(tmp_path, cache, monkeypatch, stale, unchecked):
    version = "0.0.1" if stale else metadata.version("flashinfer-python")
    source = f"__version__ = {version!r}\ndef get_cubin_dir(): return '/packaged'"
    put(tmp_path / "site/flashinfer_cubin.py", source.encode())
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("FLASHINFER_DISABLE_VERSION_CHECK", unchecked)
    assert cache_folder() == str(cache)
    monkeypatch.delenv("FLASHINFER_CUBIN_DIR")
    try:
        assert (cache_folder() == "/packaged") is (not stale or bool(unchecked))
    finally:
        del sys.modules["flashinfer_cubin"]


@pytest.mark.parametrize(
    ("version", "package_wins"),
    [("0.5.3", True), ("0.6.15.post1", True), ("0.6.16", False), ("0.10.0", False)],
)
def test_the_installed_version_decides_between_package_and_variable(
    tmp_path, cache, version, package_wins
):
    site = tmp_path / "site"
    source = f"__version__ = {version!r}\ndef get_cubin_dir(): return '/packaged'"
    put(site / "flashinfer_cubin.py", source.encode())
    fields = f"Name: flashinfer-python\nVersion: {version}\n"
    put(site / f"flashinfer_python-{version}.dist-info/METADATA", fields.encode())
    code = f"from {cache_folder.__module__} import cache_folder; print(cache_folder())"

    done = run_python(code, env={"PYTHONPATH": site})

    assert done.stdout.strip() == ("/packaged" if package_wins else str(cache))
    assert ("FLASHINFER_CUBIN_DIR is ignored" in done.stderr) is package_wins
