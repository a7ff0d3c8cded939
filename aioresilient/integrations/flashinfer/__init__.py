"""FlashInfer's precompiled kernels: verified, resumable, and fetched once for all ranks.

`install()` makes FlashInfer download through this module, and `prefetch_cubins()` fills its cache
ahead of time. The rest stands in for its cubin loader. Only `install()` imports FlashInfer.
"""

from aioresilient.integrations.flashinfer._callback import setup_cubin_loader
from aioresilient.integrations.flashinfer._cubins import (
    get_cubin,
    get_cubin_async,
    load_cubin,
    load_cubin_async,
)
from aioresilient.integrations.flashinfer._download import (
    download_file,
    download_file_async,
    install,
)
from aioresilient.integrations.flashinfer._prefetch import prefetch_cubins, prefetch_cubins_async

__all__ = [
    "download_file",
    "download_file_async",
    "get_cubin",
    "get_cubin_async",
    "install",
    "load_cubin",
    "load_cubin_async",
    "prefetch_cubins",
    "prefetch_cubins_async",
    "setup_cubin_loader",
]
