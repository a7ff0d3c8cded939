"""Wait for huggingface_hub to be imported, and hook it then.

Every Python that inherits our `PYTHONPATH` runs this as it starts, also an older one, or one that
lacks aioresilient. So it imports nothing that is not loaded already, and its syntax is plain.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_TARGET = "huggingface_hub.file_download"


def hook_on_import() -> None:
    # This file may be loaded twice: as `sitecustomize`, and as a part of the package.
    if not any(hasattr(finder, "hooks_huggingface_hub") for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    if _TARGET in sys.modules:
        __import__(_TARGET)  # Wait, if another thread is half-way through it.
        _hook(sys.modules[_TARGET])


class _Finder:
    hooks_huggingface_hub = True

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name != _TARGET:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _hook(module)


def _hook(module: "ModuleType") -> None:
    try:
        from aioresilient.integrations.huggingface_hub._hook import hook
    except (ImportError, SyntaxError) as error:
        import logging

        logging.getLogger("aioresilient").warning(
            "huggingface_hub keeps its own downloader: %s cannot import aioresilient (%s); "
            "install it for that Python",
            *(sys.executable, error),
        )
    else:
        hook(module)


def _run_next_sitecustomize() -> None:
    """Import the one that Python would have found. If there is none, `site` ignores the error."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != folder]
    del sys.modules[__name__]
    __import__(__name__)


if __name__ == "sitecustomize":
    hook_on_import()
    _run_next_sitecustomize()
