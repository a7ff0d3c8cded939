"""The settings that huggingface_hub reads, read the same way, but at each call.

Importing it takes a third of a second, so that is left for the tokens that only it can get.
"""

import codecs
import os
import sys
from urllib.parse import quote

from aioresilient._version import __version__
from aioresilient.errors import AccessDeniedError

_TRUE = ("1", "ON", "YES", "TRUE")


def chosen_endpoint() -> str | None:
    return os.environ.get("HF_ENDPOINT", "").strip() or None


def endpoint() -> str:
    return (chosen_endpoint() or "https://huggingface.co").rstrip("/")


def client_headers() -> dict[str, str]:
    """What lets the Hub count a download, and tell which program made it."""
    agent = f"aioresilient/{__version__}; python/{sys.version.partition(' ')[0]}"
    if origin := os.environ.get("HF_HUB_USER_AGENT_ORIGIN", "").strip():
        agent += f"; origin/{quote(origin, safe=' /:@+,()', errors='replace')}"
    return {"User-Agent": agent, "X-HF-Download-Counter": "1"}


def cache_dir() -> str:
    given = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return _expand(given) if given else os.path.join(_home(), "hub")


def is_offline() -> bool:
    return _is_true(
        "HF_HUB_OFFLINE" if os.environ.get("HF_HUB_OFFLINE") else "TRANSFORMERS_OFFLINE"
    )


def symlinks_disabled() -> bool:
    return _is_true("HF_HUB_DISABLE_SYMLINKS")


def xet_disabled() -> bool:
    return _is_true("HF_HUB_DISABLE_XET")


def download_timeout() -> float:
    """Seconds of silence that the user allows a server, or 0."""
    return max(map(_seconds, ("HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")))


def _seconds(variable: str) -> float:
    try:
        return max(0.0, float(os.environ.get(variable, "")))
    except ValueError:
        return 0.0


def token_may_block(given: str | bool | None) -> bool:
    """Whether `find_token` would read a file or use the network."""
    return _is_sought(given) and (_needs_exchange() or not _token_in_environment())


def find_token(given: str | bool | None) -> str | None:
    """`given` is a token, False for none, True to demand the user's, or None to use it if any."""
    if not _is_sought(given):
        return _clean(given, "the token") if isinstance(given, str) else None
    token = (
        _ask_huggingface_hub() if _needs_exchange() else _token_in_environment() or _saved_token()
    )
    if token is None and given is True:
        raise AccessDeniedError("no token was found; set HF_TOKEN or run `hf auth login`")
    return token


def _is_sought(given: str | bool | None) -> bool:
    return given is True or (given is None and not _is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))


def _needs_exchange() -> bool:
    return bool(os.environ.get("HF_OIDC_RESOURCE"))


def _token_in_environment() -> str | None:
    name = "HF_TOKEN" if os.environ.get("HF_TOKEN") else "HUGGING_FACE_HUB_TOKEN"
    return _clean(os.environ.get(name, ""), name)


def _saved_token() -> str | None:
    path = _expand(os.environ.get("HF_TOKEN_PATH") or os.path.join(_home(), "token"))
    if (token := _clean(_read(path), f"the token in {path}")) is None:
        return _ask_huggingface_hub() if "google.colab" in sys.modules else None
    # A browser login's token expires, and huggingface_hub knows how to refresh it.
    if "refresh_token" in _read(os.path.join(os.path.dirname(path), "stored_tokens")):
        return _ask_huggingface_hub() or token
    return token


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError:
        return ""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>` does so.
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _ask_huggingface_hub() -> str | None:
    from huggingface_hub import get_token

    try:
        return get_token()
    except Exception as error:
        raise AccessDeniedError(
            f"huggingface_hub could not get a token ({type(error).__name__}); "
            "check `hf auth whoami`, or set HF_TOKEN"
        ) from error


def _clean(text: str, what: str) -> str | None:
    token = text.replace("\r", "").replace("\n", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise AccessDeniedError(
            f"{what} is not plain ASCII text; copy it again, or run `hf auth login`"
        )
    return token or None


def _home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return _expand(os.environ.get("HF_HOME") or os.path.join(cache, "huggingface"))


def _expand(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))


def _is_true(name: str) -> bool:
    return os.environ.get(name, "").upper() in _TRUE
