"""Reading a pipe, such as the shell's `<(...)`, without blocking a thread on its writer."""

import asyncio
import os
import stat

from aioresilient._model.paths import printable
from aioresilient.errors import AccessDeniedError, UnavailableError

_PIECE = 1 << 20
_READ_TIMEOUT = 3600
"""Long, since the writer may be `sha256sum`, which is silent while it hashes."""


def is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


async def read_pipe(path: str, *, limit: int) -> bytes:
    """All that its writer sends, cut just past `limit`."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise AccessDeniedError(
            f"cannot read {printable(path)} ({error.strerror}); check its permissions"
        ) from None
    loop, readable, content = asyncio.get_running_loop(), asyncio.Event(), bytearray()
    loop.add_reader(descriptor, readable.set)
    try:
        while len(content) <= limit:
            readable.clear()
            async with asyncio.timeout(_READ_TIMEOUT):
                await readable.wait()
            try:
                piece = os.read(descriptor, _PIECE)
            except BlockingIOError:
                continue
            if not piece:
                break
            content += piece
    except TimeoutError:
        raise UnavailableError(
            f"the pipe {printable(path)} was silent for {_READ_TIMEOUT} s; check what writes to it"
        ) from None
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)
    return bytes(content)
