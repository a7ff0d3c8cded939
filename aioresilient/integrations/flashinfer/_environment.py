"""Where FlashInfer keeps its kernels and finds them, by its own rules.

It reads its variables once, on import. So if it has been imported, what it read then stands.
"""

import functools
import importlib
import importlib.util
import logging
import os
import re
from types import ModuleType

from aioresilient._imports import imported
from aioresilient._model.paths import url_refusal
from aioresilient._model.urls import is_local
from aioresilient.errors import ManifestError

LOADER = "flashinfer.jit.cubin_loader"
_VARIABLE_FIRST_SINCE = (0, 6, 16)
"""Earlier releases prefer the flashinfer-cubin package to FLASHINFER_CUBIN_DIR."""
_NVIDIA = "https://edge.urm.nvidia.com/artifactory/sw-kernelinferencelibrary-public-generic-local/"


def imported_loader() -> ModuleType | None:
    return imported(LOADER)


def repository() -> str:
    base: str = (
        getattr(imported_loader(), "FLASHINFER_CUBINS_REPOSITORY", None)
        or os.environ.get("FLASHINFER_CUBINS_REPOSITORY")
        or _NVIDIA
    )
    return os.path.abspath(base) if is_local(base) else base


def cache_folder() -> str:
    home = os.environ.get("FLASHINFER_WORKSPACE_BASE", os.path.expanduser("~"))
    folder = os.fspath(
        getattr(imported_loader(), "FLASHINFER_CUBIN_DIR", None)
        or _configured_folder()
        or os.path.join(home, ".cache", "flashinfer", "cubins")
    )
    if refusal := url_refusal(folder):
        raise ManifestError(f"FlashInfer's cache {refusal}")
    return os.path.abspath(folder)


def _configured_folder() -> str | None:
    """FLASHINFER_CUBIN_DIR or the flashinfer-cubin package, in the installed version's order."""
    variable = os.environ.get("FLASHINFER_CUBIN_DIR")
    if importlib.util.find_spec("flashinfer_cubin") is None:
        return variable
    from importlib import metadata

    installed = next((d.version for d in metadata.distributions(name="flashinfer-python")), None)
    release = tuple(map(int, re.findall(r"\d+", installed or "")[:3]))
    # A source tree without a version calls itself 0.0.0.
    if variable and not (0, 0, 0) < release < _VARIABLE_FIRST_SINCE:
        return variable
    package = importlib.import_module("flashinfer_cubin")
    matches = installed in (None, "0.0.0+unknown", package.__version__)
    if not matches and not os.environ.get("FLASHINFER_DISABLE_VERSION_CHECK"):
        return variable
    folder = str(package.get_cubin_dir())
    if variable:
        _warn_once(
            f"FLASHINFER_CUBIN_DIR is ignored: FlashInfer {installed} reads {folder}, the folder "
            "of the flashinfer-cubin package; uninstall that to use the variable"
        )
    return folder


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("aioresilient.flashinfer").warning("%s", message)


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
