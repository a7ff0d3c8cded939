"""Where FlashInfer keeps its kernels and finds them, by its own rules.

It reads its variables once, on import. So if it has been imported, what it read then stands.
"""

import importlib
import importlib.util
import os
import sys
from types import ModuleType

from aioresilient._model.urls import is_local
from aioresilient.errors import ManifestError

LOADER = "flashinfer.jit.cubin_loader"
_NVIDIA = "https://edge.urm.nvidia.com/artifactory/sw-kernelinferencelibrary-public-generic-local/"


def imported_loader() -> ModuleType | None:
    return sys.modules.get(LOADER)


def repository() -> str:
    place: str = (
        getattr(imported_loader(), "FLASHINFER_CUBINS_REPOSITORY", None)
        or os.environ.get("FLASHINFER_CUBINS_REPOSITORY")
        or _NVIDIA
    )
    return os.path.abspath(place) if is_local(place) else place


def cache_folder() -> str:
    home = os.environ.get("FLASHINFER_WORKSPACE_BASE", os.path.expanduser("~"))
    return os.path.abspath(
        getattr(imported_loader(), "FLASHINFER_CUBIN_DIR", None)
        or os.environ.get("FLASHINFER_CUBIN_DIR")
        or _packaged_folder()
        or os.path.join(home, ".cache", "flashinfer", "cubins")
    )


def _packaged_folder() -> str | None:
    """The folder of the flashinfer-cubin package, unless that belongs to another version."""
    if importlib.util.find_spec("flashinfer_cubin") is None:
        return None
    from importlib import metadata

    package = importlib.import_module("flashinfer_cubin")
    wanted = {found.version for found in metadata.distributions(name="flashinfer-python")}
    stale = wanted and package.__version__ not in wanted
    if stale and not os.environ.get("FLASHINFER_DISABLE_VERSION_CHECK"):
        return None
    return str(package.get_cubin_dir())


def checksums_disabled() -> bool:
    return bool(os.environ.get("FLASHINFER_CUBIN_CHECKSUM_DISABLED"))


def downloads_disabled() -> bool:
    return bool(os.environ.get("FLASHINFER_NO_DOWNLOAD"))


def connections() -> int | None:
    return _whole_number("FLASHINFER_CUBIN_DOWNLOAD_THREADS", least=1)


def retry_window() -> int:
    return _whole_number("FLASHINFER_CUBIN_RETRY_WINDOW_SECONDS", least=0) or 0


def _whole_number(name: str, *, least: int) -> int | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not text.isdecimal() or int(text) < least:
        raise ManifestError(f"{name} is {text!r}; set it to a whole number from {least} up")
    return int(text)
