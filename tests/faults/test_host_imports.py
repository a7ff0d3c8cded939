"""An import that another thread, or a fork, catches half-way."""

import re
from pathlib import Path

import pytest

import aioresilient
from tests.support.processes import run_python

# The import of argv[1] stops once it is in sys.modules, until `go_on` is set.
PAUSED_IMPORT = """
import importlib.machinery, os, signal, sys, threading

paused, go_on = threading.Event(), threading.Event()

class Pausing:
    def find_spec(self, name, path, target=None):
        if name != sys.argv[1]:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (paused.set(), go_on.wait(), execute(module))
        return spec

sys.meta_path.insert(0, Pausing())
import aioresilient
from aioresilient import sync
url, folder = sys.argv[2:]
"""


@pytest.mark.parametrize("module", ["httptools", "aioresilient._sources.http.reader"])
def test_a_child_forked_during_a_late_import_can_download(server, tmp_path, module):
    code = """
job = aioresilient.start_prefetch(url, f"{folder}/parent")
assert paused.wait(60)
threading.Timer(0.3, go_on.set).start()
if not os.fork():
    signal.alarm(30)
    go_on.set()
    repr(job)
    sync.fetch(url, f"{folder}/child")
    thread = threading.Thread(target=__import__, args=["colorsys"])
    thread.start(), thread.join()
    os._exit(0)
print(os.wait()[1], job.result().read_text())
"""
    done = run_python(PAUSED_IMPORT + code, module, server.put("a.bin", b"a"), tmp_path)
    assert done.stdout == "0 a\n", done.stderr
    assert (tmp_path / "child").read_text() == "a"


@pytest.mark.parametrize("module", ["IPython", "anyio", "anyio._backends._asyncio"])
def test_a_download_runs_while_another_thread_imports(server, tmp_path, module):
    pytest.importorskip(module)
    code = """
threading.Thread(target=__import__, args=[sys.argv[1]], daemon=True).start()
assert paused.wait(60)
print(sync.fetch(url, folder, progress=True).read_text())
"""
    done = run_python(PAUSED_IMPORT + code, module, server.put("a.bin", b"a"), tmp_path)
    assert done.stdout == "a\n", done.stderr


def test_no_module_has_a_cached_property():
    """In Python 3.11 all instances share its lock, which a forked child may find held for ever."""
    modules = Path(aioresilient.__file__).parent.rglob("*.py")
    assert not [path.name for path in modules if re.search(r"@.*cached_property", path.read_text())]


def test_two_threads_may_use_their_first_names_at_once():
    done = run_python("""
        import importlib.machinery, sys, threading, time
        import aioresilient

        locked = threading.Event()

        class Pausing:  # With the package locked, and not yet in sys.modules.
            def find_spec(self, name, path, target=None):
                if name == "aioresilient._retry":
                    spec = importlib.machinery.PathFinder.find_spec(name, path)
                    spec.loader.create_module = lambda _: locked.set() or time.sleep(1)
                    return spec

        sys.meta_path.insert(0, Pausing())
        thread = threading.Thread(target=lambda: aioresilient.retry)
        thread.start()
        locked.wait()
        aioresilient.storage, aioresilient.prefetch
        thread.join()
    """)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_child_forked_while_progress_is_counted_can_show_the_job(server, tmp_path):
    code = """
        import os, signal, sys, aioresilient
        job = aioresilient.start_prefetch(*sys.argv[1:])
        job.result()
        with job._call.tracker._state:  # As the I/O loop holds it, for a moment at a time.
            if not os.fork():
                signal.alarm(30)
                os._exit(job.progress.files_done - 1)
        print(os.wait()[1])
    """
    assert run_python(code, server.put("a.bin", b"a"), tmp_path).stdout == "0\n"
