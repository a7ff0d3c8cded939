"""An obstore that works in this process, even if it is a fork of one that had used obstore.

The first request starts a runtime, whose threads a child does not inherit and which cannot be
started again. A request in the child then waits for ever, and a blocking one can hang the parent
too, since the two share the runtime's poller. So a child loads a second copy of the library.
"""

import asyncio
import contextlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from types import ModuleType

from aioresilient.errors import ManifestError

_PROBE_SECONDS = 1.0
"""A runtime that is merely slower than this costs us a needless copy, and nothing else."""

_by_process: dict[int, ModuleType] = {}
_locks: dict[int, threading.Lock] = {}


def load_obstore() -> ModuleType:
    """The `obstore` package, which may not be the one that `import obstore` gives. It blocks."""
    pid = os.getpid()
    with _locks.setdefault(pid, threading.Lock()):
        if pid not in _by_process:
            _by_process[pid] = _load()
        return _by_process[pid]


def _load() -> ModuleType:
    seen_before = "obstore" in sys.modules
    try:
        import obstore
    except ImportError:
        raise ManifestError(
            "buckets need the obstore package; run: pip install 'aioresilient[s3]'"
        ) from None
    if _by_process or (seen_before and not _is_alive(obstore)):
        return _second_copy(obstore)
    return obstore


def _is_alive(obstore: ModuleType) -> bool:
    """Give the runtime a task that needs its threads, but opens no socket."""
    answered = threading.Event()

    async def probe() -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                await obstore.store.MemoryStore().put_async("probe", b"")
            answered.set()

    thread = threading.Thread(target=asyncio.run, args=(probe(),), daemon=True)
    thread.start()
    thread.join(2 * _PROBE_SECONDS)
    return answered.is_set()


def _second_copy(obstore: ModuleType) -> ModuleType:
    """The dynamic loader takes a library under another path for another library."""
    inherited = _withdraw_modules()
    try:
        with tempfile.TemporaryDirectory(prefix="aioresilient-") as folder:
            package = shutil.copytree(obstore.__path__[0], f"{folder}/obstore")
            spec = importlib.util.spec_from_file_location("obstore", f"{package}/__init__.py")
            assert spec is not None
            assert spec.loader is not None
            copy = sys.modules["obstore"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(copy)
            return copy
    except (ImportError, OSError) as error:
        raise ManifestError(
            f"obstore was in use before this process forked, and cannot be loaded again ({error}); "
            "start workers with 'spawn', or set TMPDIR to a writable folder that allows programs"
        ) from None
    finally:
        _withdraw_modules()
        sys.modules.update(inherited)


def _withdraw_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "obstore"]
    return {name: sys.modules.pop(name) for name in names}
