"""Transfers need `flock`, `pwrite` and the like. Retries and groups run anywhere."""

import sys


def require_posix() -> None:
    """Call it before importing `fcntl` or `resource`, whose own error explains nothing."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        pass
    else:
        if sys.platform != "win32":
            return
    raise ImportError("aioresilient downloads on Linux and macOS only; on Windows, run it in WSL")
