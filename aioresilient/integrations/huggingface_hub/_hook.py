"""Replace the step in which huggingface_hub fetches the bytes of one file.

All else stays its own: the lookup with its errors, the lock, the links and the returned path.
The functions are private, so their signatures are checked first. The engine is imported by the
first download, so a program whose files are cached never loads it.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from aioresilient._store.last_use import record_use
from aioresilient.integrations.huggingface_hub._lookup import last_lookup, remembered
from aioresilient.integrations.huggingface_hub._warnings import warn_once

_TO_CACHE = "_hf_hub_download_to_cache_dir"
_LOOK_UP = "_get_metadata_or_catch_error"
_DOWNLOAD = "_download_to_tmp_and_move"
_NEEDED = {
    _TO_CACHE: {"filename"},
    _LOOK_UP: {"repo_id", "repo_type", "endpoint", "headers"},
    _DOWNLOAD: {
        *("incomplete_path", "destination_path", "url_to_download", "headers", "expected_size"),
        *("filename", "force_download", "etag", "xet_file_data"),
    },
    "_get_progress_bar_context": {"desc", "log_level", "total", "name"},
    "_chmod_and_move": {"src", "dst"},
}
_OPTIONAL = {"proxies", "tqdm_class"}
"""Of the download. Any other parameter would be an option that we ignore."""


def hook(module: ModuleType) -> None:
    """`module` is `huggingface_hub.file_download`."""
    if hasattr(getattr(module, _DOWNLOAD, None), "_aioresilient"):
        return
    if misfit := _misfit(module):
        version = getattr(sys.modules["huggingface_hub"], "__version__", "")
        warn_once(
            f"huggingface_hub {version} keeps its own downloader, since {misfit}; "
            "upgrade aioresilient, or use huggingface_hub 0.34 to 2.8"
        )
        return
    wrappers = {_TO_CACHE: _recording_use, _LOOK_UP: remembered, _DOWNLOAD: _through_engine}
    for name, wrap in wrappers.items():
        original = getattr(module, name)
        wrapper = functools.update_wrapper(wrap(original), original)
        wrapper._aioresilient = True  # type: ignore[attr-defined]
        setattr(module, name, wrapper)


def _misfit(module: ModuleType) -> str | None:
    for name, needed in _NEEDED.items():
        if not callable(function := getattr(module, name, None)):
            return f"it has no {name}"
        parameters = inspect.signature(function).parameters.keys()
        if lacking := needed - parameters:
            return f"its {name} takes no {min(lacking)}"
        if name == _DOWNLOAD and (unknown := parameters - needed - _OPTIONAL):
            return f"its {name} takes {min(unknown)}, which is new"
    return None


def _recording_use(to_cache: Callable[..., Any]) -> Callable[..., Any]:
    """So that `clean` keeps the revision, also on a mount without access times."""

    def wrapper(*args: Any, **given: Any) -> Any:
        path = to_cache(*args, **given)
        if isinstance(path, str) and "filename" in given:  # A dry run returns no path.
            record_use(path.removesuffix(given["filename"]))
        return path

    return wrapper


def _through_engine(own: Callable[..., None]) -> Callable[..., None]:
    def wrapper(*args: Any, **given: Any) -> None:
        lookup = last_lookup.get()
        if args or lookup is None or lookup.url != given["url_to_download"]:
            reason = "it was called in a way that aioresilient does not know"
        elif given.get("proxies"):
            reason = "the call has proxies=; set HTTPS_PROXY instead"
        elif _has_custom_client():
            reason = "the program has given it an HTTP client of its own"
        else:
            from aioresilient.integrations.huggingface_hub._download import download

            return download(lookup, given, own)
        warn_once(f"huggingface_hub uses its own downloader, since {reason}")
        return own(*args, **given)

    return wrapper


def _has_custom_client() -> bool:
    """Its proxies, certificates and credentials are unknown, and must not be bypassed."""
    http = sys.modules.get("huggingface_hub.utils._http")
    factories = (getattr(http, f"_GLOBAL_{kind}_FACTORY", None) for kind in ("CLIENT", "BACKEND"))
    return any(
        factory is not None
        and getattr(factory, "__module__", None) != getattr(http, "__name__", "")
        for factory in factories
    )
