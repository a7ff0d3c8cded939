"""Put the engine under huggingface_hub, and so under every library that downloads through it."""

import os

from aioresilient._platform import require_posix
from aioresilient.integrations.huggingface_hub._startup import pythonpath
from aioresilient.integrations.huggingface_hub._startup.sitecustomize import hook_on_import

__all__ = ["install"]


def install() -> None:
    """Have huggingface_hub fetch files through the engine, here and in child processes.

    Call it before or after huggingface_hub is imported; it does not import it. Children learn of
    it through `PYTHONPATH`, which this extends in `os.environ`. A second call does nothing.
    A release of huggingface_hub that does not fit gets a warning, and keeps its own downloader.
    """
    require_posix()
    os.environ["PYTHONPATH"] = pythonpath()
    hook_on_import()
