"""The C callback through which a FlashInfer library asks for a kernel."""

import _thread
import ctypes
import os
import threading
from collections.abc import Callable

from aioresilient.integrations.flashinfer._cubins import get_cubin
from aioresilient.integrations.flashinfer._environment import imported_loader
from aioresilient.integrations.flashinfer._runners import logger

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)
_Deliver = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int)
_MAX_KERNEL_BYTES = 2**31 - 1  # The library takes the size as an int.
_INTERRUPT_DELAY = 0.05

# By the address of the library's setter, which is the same however its path is spelled.
_registered: dict[int | None, object] = {}
# Threads that race each register one. That needs no lock, which a fork could leave held.
_keep_alive: list[object] = []


def setup_cubin_loader(dll_path: str | os.PathLike[str]) -> None:
    """Have a library built with FlashInfer's `cubin_loader.h` get its kernels from `get_cubin`.

    The library may then ask from any thread. On failure it gets no bytes, and the cause is logged.
    """
    path = os.fspath(dll_path)
    library = ctypes.CDLL(path)
    register = library.FlashInferSetCubinCallback
    address = ctypes.cast(register, ctypes.c_void_p).value
    if address not in _registered:
        callback = _Callback(_make_callback(_Deliver(("FlashInferSetCurrentCubin", library))))
        _keep_alive.append(callback)
        register(callback)
        _registered[address] = callback
    if loader := imported_loader():  # Or it would replace our callback with its own.
        loader.dll_cubin_handlers.setdefault(path, _registered[address])


def _make_callback(deliver: Callable[[bytes, int], None]) -> Callable[[bytes, bytes], None]:
    def callback(name: bytes, sha256: bytes) -> None:
        cubin = b""
        try:
            cubin = _fetch(name, sha256)
        except BaseException as error:  # None can pass through the library's frames.
            logger.error("Cannot load the kernel %r: %r", name, error)
            if isinstance(error, KeyboardInterrupt):
                _interrupt_again()
        finally:
            deliver(cubin, len(cubin))  # On this thread: the library keeps one result for each.

    return callback


def _fetch(name: bytes, sha256: bytes) -> bytes:
    cubin = get_cubin(os.fsdecode(name), sha256.decode())
    if len(cubin) > _MAX_KERNEL_BYTES:
        raise OverflowError("FlashInfer cannot take a kernel of 2 GiB or more")
    return cubin


def _interrupt_again() -> None:
    """Repeat a Ctrl-C once the callback has returned. At once, ctypes would swallow that too."""
    timer = threading.Timer(_INTERRUPT_DELAY, _thread.interrupt_main)
    timer.daemon = True
    timer.start()
