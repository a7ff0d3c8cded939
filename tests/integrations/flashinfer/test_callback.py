"""The C callback, called by a real shared library that is built with FlashInfer's header."""

import ctypes
import gc
import shutil
import signal

import pytest

from aioresilient.integrations.flashinfer import setup_cubin_loader
from tests.support.data import KiB, blob, sha256
from tests.support.flashinfer import ask
from tests.support.processes import run_python, start_python
from tests.support.waiting import wait_until

CUBIN = b"\0before\0" + blob(KiB) + b"\0"
SHA256 = sha256(CUBIN)


@pytest.fixture(autouse=True)
def _served(server):
    server.put("fmha/kernel.cubin", CUBIN)


@pytest.fixture(autouse=True)
def _children_can_import_the_support(request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)


@pytest.fixture
def shim(library):
    setup_cubin_loader(library)
    gc.collect()
    return ctypes.CDLL(library)


def test_a_miss_and_then_a_hit_keep_every_byte(shim, server):
    assert [ask(shim, "fmha//kernel.cubin", SHA256) for _ in range(2)] == [CUBIN, CUBIN]
    assert len(server.requests) == 1


async def test_it_works_inside_a_running_loop(shim):
    assert ask(shim, "fmha/kernel.cubin", SHA256) == CUBIN


def test_each_native_thread_gets_its_own_kernel(shim, server):
    cubins = [b"\0" + blob(KiB, seed) for seed in range(8)] * 4
    names = [f"{sha256(cubin)[:8]}.cubin" for cubin in cubins]
    for name, cubin in zip(names, cubins, strict=True):
        server.put(name, cubin)
    columns = [[name.encode() for name in names], [sha256(c).encode() for c in cubins], cubins]
    arrays = [(ctypes.c_char_p * 32)(*column) for column in columns]
    assert shim.ask_on_native_threads(32, *arrays, len(cubins[0])) == 32
    assert len(server.requests) == 8


@pytest.mark.parametrize(
    ("name", "digest", "variables", "cause"),
    [
        ("absent.cubin", SHA256, {}, "absent.cubin"),
        ("../kernel.cubin", SHA256, {}, "'..'"),
        ("\udcff.cubin", SHA256, {}, "UTF-8"),
        ("other.cubin", "nonsense", {}, "not a sha256 digest"),
        ("other.cubin", "\udcff", {}, "UnicodeDecodeError"),
        ("other.cubin", SHA256, {"FLASHINFER_NO_DOWNLOAD": "1"}, "FLASHINFER_NO_DOWNLOAD"),
    ],
    ids=["absent", "outside", "not text", "bad hash", "hash not text", "no download"],
)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_failure_gives_no_bytes_and_is_logged(
    shim, caplog, monkeypatch, name, digest, variables, cause
):
    assert ask(shim, "fmha/kernel.cubin", SHA256) == CUBIN
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert ask(shim, name, digest) == b""
    assert cause in caplog.text


def test_each_library_is_registered_once_however_it_is_spelled(shim, library, tmp_path):
    shim.current_callback.restype = ctypes.c_void_p
    registered = shim.current_callback()
    (tmp_path / "link.so").symlink_to(library)
    setup_cubin_loader(str(tmp_path / "link.so"))
    setup_cubin_loader(other := shutil.copy(library, tmp_path / "other.so"))
    assert shim.current_callback() == registered
    assert ask(ctypes.CDLL(other), "fmha/kernel.cubin", SHA256) == CUBIN
    assert ask(shim, "fmha/kernel.cubin", SHA256) == CUBIN


CHILD = """
    import ctypes, os, sys, time
    from aioresilient.integrations.flashinfer import setup_cubin_loader
    from tests.support.flashinfer import ask

    _, library, sha256 = sys.argv
    shim = ctypes.CDLL(library)
    shim.current_callback.restype = ctypes.c_void_p
"""


def test_it_works_in_a_child_forked_after_a_download(library, server):
    code = """
    setup_cubin_loader(library)
    print(len(ask(shim, "fmha/kernel.cubin", sha256)), flush=True)
    if not os.fork():
        print(len(ask(shim, "child.cubin", sha256)), flush=True)
        os._exit(0)
    os.wait()
    print(len(ask(shim, "parent.cubin", sha256)))
    """
    server.put("child.cubin", CUBIN)
    server.put("parent.cubin", CUBIN)
    done = run_python(CHILD + code, library, SHA256)
    assert done.stdout.split() == [str(len(CUBIN))] * 3, done.stderr


def test_a_ctrl_c_during_a_miss_is_not_swallowed(library, server):
    code = """
    setup_cubin_loader(library)
    try:
        ask(shim, "fmha/kernel.cubin", sha256)
        while True:
            time.sleep(0.01)
    except KeyboardInterrupt:
        print("interrupted")
    """
    server.bend(stall_after=0)
    with start_python(CHILD + code, library, SHA256) as child:
        wait_until(lambda: server.requests)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == "interrupted\n"


@pytest.mark.usefixtures("repository")
def test_flashinfer_leaves_our_callback_in_place(library):
    code = """
    from flashinfer.jit import cubin_loader

    setup_cubin_loader(library)
    ours = shim.current_callback()
    cubin_loader.setup_cubin_loader(library)
    print(shim.current_callback() == ours)
    """
    done = run_python(CHILD + code, library, SHA256)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.usefixtures("repository")
def test_after_install_flashinfers_own_callback_comes_through_us(library, server):
    code = """
    from flashinfer.jit.cubin_loader import setup_cubin_loader
    from aioresilient.integrations.flashinfer import install

    setup_cubin_loader(library)
    install()
    print(len(ask(shim, "fmha//kernel.cubin", sha256)))
    """
    done = run_python(CHILD + code, library, SHA256)
    assert done.stdout == f"{len(CUBIN)}\n", done.stderr
    assert "aioresilient" in server.requests[0].headers["User-Agent"]
