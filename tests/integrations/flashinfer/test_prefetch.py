"""Filling the cache from the pinned lists, by the function and by `aioresilient cubins`."""

import platform
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from aioresilient._requests.limiter import ConnectionLimiter
from aioresilient.errors import IntegrityError, ManifestError, NotFoundError
from aioresilient.integrations.flashinfer import prefetch_cubins
from aioresilient.integrations.flashinfer._pins import pinned_lists
from aioresilient.testing import no_waits
from tests.support.data import read_tree, sha256
from tests.support.processes import run_cli, run_example, run_python


def cached(cache):
    return {path: data for path, data in read_tree(cache).items() if not path.endswith(".lock")}


def first(repository, name):
    return next(path for path in repository if path.endswith(name))


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize(("machine", "cpu"), [("x86_64", "x86_64"), ("arm64", "aarch64")])
def test_the_real_package_gives_its_pins_for_this_cpu_unimported(monkeypatch, machine, cpu):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    pins = pinned_lists()
    for family in ("/fmha/trtllm-gen/", "/batched_gemm-", "/gemm-", "/deep-gemm/"):
        assert sum(family in path for path in pins) == 1
    assert {path.split("/")[3] for path in pins if "/cute-dsl/" in path} == {cpu}
    assert all(re.fullmatch(r"[0-9a-f]{40}/.+/checksums\.txt", path) for path in pins)
    assert "flashinfer" not in sys.modules


def test_each_listed_file_is_fetched_once(call, repository, server, cache):
    assert call("prefetch_cubins") == cache
    assert cached(cache) == repository
    asked = [request.path[1:] for request in server.matching(".cubin")]
    assert sorted(asked) == sorted(path for path in repository if path.endswith(".cubin"))


def test_a_second_call_mends_what_is_damaged_and_deletes_nothing(repository, server, cache):
    prefetch_cubins()
    damaged = [first(repository, "checksums.txt"), first(repository, "a.cubin")]
    for path in damaged:
        (cache / path).write_bytes(repository[path][::-1])
    (cache / "older.cubin").write_bytes(b"kept")
    server.reset()
    prefetch_cubins()
    assert [request.path[1:] for request in server.requests] == damaged
    assert cached(cache) == {**repository, "older.cubin": b"kept"}


def test_a_list_that_is_not_the_pinned_one_is_not_followed(repository, server):
    server.put(first(repository, "checksums.txt"), f"{sha256(b'')}  other.cubin\n".encode())
    with no_waits(), pytest.raises(IntegrityError, match=r"checksums\.txt"):
        prefetch_cubins()
    assert not server.matching(".cubin")


def test_the_cdns_refusals_are_ridden_out(repository, server, cache):
    server.refuse(403, when="b.cubin", times=10)
    with no_waits():
        prefetch_cubins()
    assert cached(cache) == repository


def test_flashinfers_limit_on_threads_limits_the_connections(repository, server, monkeypatch):
    monkeypatch.setenv("FLASHINFER_CUBIN_DOWNLOAD_THREADS", "2")
    server.bend(delay=0.01)
    prefetch_cubins(include="*.cubin")
    assert len({request.connection for request in server.matching(".cubin")}) == 2
    monkeypatch.setenv("FLASHINFER_CUBIN_DOWNLOAD_THREADS", "many")
    with pytest.raises(ManifestError, match="FLASHINFER_CUBIN_DOWNLOAD_THREADS is 'many'"):
        prefetch_cubins()


def test_the_retry_window_outlasts_the_default_timeout(repository, server, cache, monkeypatch):
    monkeypatch.setenv("FLASHINFER_CUBIN_RETRY_WINDOW_SECONDS", "3600")
    server.refuse(403, when=first(repository, "a.cubin"), times=50)  # Over 200 s of waits.
    with no_waits():
        prefetch_cubins()
    assert cached(cache) == repository


def test_a_flashinfer_that_is_absent_or_unknown_is_named(tmp_path, monkeypatch):
    (tmp_path / "flashinfer").mkdir()
    (tmp_path / "flashinfer/__init__.py").touch()
    (tmp_path / "flashinfer/artifacts.py").write_text("class ArtifactPath: ...")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [])
        with pytest.raises(NotFoundError, match="pip install flashinfer-python"):
            prefetch_cubins()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ManifestError, match="flashinfer download-cubin"):
        prefetch_cubins()


def test_the_command_fills_a_cache_that_flashinfer_then_uses_offline(repository, server, cache):
    done = run_cli("cubins")
    assert (done.returncode, done.stdout) == (0, f"{cache}\n"), done.stderr
    server.stop()
    code = """
        import sys
        from flashinfer.jit.cubin_loader import get_artifact
        print(get_artifact(*sys.argv[1:]))
    """
    path = first(repository, "a.cubin")
    done = run_python(code, path, sha256(repository[path]), env={"FLASHINFER_NO_DOWNLOAD": 1})
    assert done.stdout == f"{repository[path]}\n", done.stderr
    assert run_cli("cubins").returncode == 0


def test_ranks_that_fill_one_cache_share_the_work(repository, server, cache):
    server.bend(delay=0.3)
    with ThreadPoolExecutor(3) as pool:
        ranks = list(pool.map(run_cli, ["cubins"] * 3))
    assert [rank.returncode for rank in ranks] == [0] * 3, ranks
    assert cached(cache) == repository
    asked = [request.path for request in server.matching(".cubin")]
    assert len(asked) == len(set(asked))


def test_the_command_chooses_files_by_pattern(repository, cache):
    done = run_cli("cubins", "--include", "*/deep-gemm/*", "--exclude", "*.h", "-q")
    assert (done.returncode, done.stderr) == (0, "")
    kernels = {path for path in cached(cache) if not path.endswith("checksums.txt")}
    assert kernels == {first(repository, f"/deep-gemm/{name}.cubin") for name in "ab"}


def test_the_command_names_a_kernel_that_the_repository_lacks(repository, server):
    server.remove(path := first(repository, "b.cubin"))
    done = run_cli("cubins", "-q")
    assert (done.returncode, done.stdout) == (3, "")
    assert path in done.stderr
    assert "Traceback" not in done.stderr


def test_the_example_fetches_the_chosen_kernels(repository, cache):
    done = run_example("flashinfer_kernels.py", "*/deep-gemm/*")
    assert done.returncode == 0, done.stderr
    assert first(repository, "/deep-gemm/a.cubin") in cached(cache)
    assert done.stdout == f"2 kernels are ready in {cache}\n"


def test_the_variable_sets_the_rate(repository, monkeypatch):
    rates = set()
    initialize = ConnectionLimiter.__init__

    def note(self, ceiling, max_rate):
        rates.add(max_rate)
        initialize(self, ceiling, max_rate)

    monkeypatch.setattr(ConnectionLimiter, "__init__", note)
    monkeypatch.setenv("AIORESILIENT_MAX_RATE", "50M")
    prefetch_cubins()
    assert rates == {50e6}
