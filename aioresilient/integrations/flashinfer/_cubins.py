"""One kernel: from the cache, or else from the repository."""

import hashlib
import os
from collections.abc import Iterable

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import check_path, quoted
from aioresilient._model.request import Request, StrPath
from aioresilient._model.urls import join
from aioresilient.errors import ManifestError, TransferError
from aioresilient.integrations.flashinfer import _environment as environment
from aioresilient.integrations.flashinfer._runners import logger, runner_for, threads

_OTHER_ARTIFACTS = (".h", ".json", ".so", ".txt")


def load_cubin(path: StrPath, sha256: str) -> bytes:
    """The bytes of a file, or none if it is missing or does not match `sha256`."""
    return _read_verified(path, sha256) or b""


async def load_cubin_async(path: StrPath, sha256: str) -> bytes:
    """`load_cubin` for async code."""
    return await threads.run(load_cubin, path, sha256)


def get_cubin(name: str, sha256: str, file_extension: str = ".cubin") -> bytes:
    """The bytes of a kernel, which is fetched if the cache has no intact copy.

    It works in any thread, inside a running loop, and after a fork.

    Args:
        name: Its path in the repository, with or without `file_extension`.

    Returns:
        No bytes if it cannot be fetched. The cause is logged.

    Raises:
        RuntimeError: It is not cached, and `FLASHINFER_NO_DOWNLOAD` is set.
    """
    try:
        kernel = _Kernel(name, sha256, file_extension)
        if (cubin := kernel.read()) is not None:
            return cubin
        request = kernel.request()
        runner_for().download(request).block()
        return kernel.read_fetched()
    except (TransferError, OSError) as error:
        return _failed(name, error)


async def get_cubin_async(name: str, sha256: str, file_extension: str = ".cubin") -> bytes:
    """`get_cubin` for async code."""
    try:
        kernel = await threads.run(_Kernel, name, sha256, file_extension)
        if (cubin := await threads.run(kernel.read)) is not None:
            return cubin
        request, runner = await threads.run(lambda: (kernel.request(), runner_for()))
        await runner.download(request).wait()
        return await threads.run(kernel.read_fetched)
    except (TransferError, OSError) as error:
        return _failed(name, error)


def expected_digest(sha256: str | None) -> Digest | None:
    if sha256 is None or environment.checksums_disabled():
        return None
    return Digest.parse("sha256", sha256)


def cache_request(entries: Iterable[Entry], cache: str) -> Request:
    """Under FlashInfer's own locks, and like FlashInfer, trusting no file that is not hashed."""
    return Request(sources=(Manifest(entries),), to=cache, lock_beside=True, distrust=True)


class _Kernel:
    def __init__(self, name: str, sha256: str, extension: str) -> None:
        whole = (extension, *_OTHER_ARTIFACTS) if extension == ".cubin" else extension
        self._name = _normalized(name if name.endswith(whole) else name + extension)
        self._sha256 = sha256
        self._cache = environment.cache_folder()
        self._path = os.path.join(self._cache, self._name)

    def read(self) -> bytes | None:
        return _read_verified(self._path, self._sha256)

    def request(self) -> Request:
        if environment.downloads_disabled():
            raise RuntimeError(
                f"{quoted(self._path, 4096)} is missing or damaged, and FLASHINFER_NO_DOWNLOAD is "
                "set; fill the cache with 'aioresilient cubins', or unset it."
            )
        url = join(environment.repository(), self._name)
        entry = Entry(path=self._name, urls=(url,), digest=expected_digest(self._sha256))
        return cache_request([entry], self._cache)

    def read_fetched(self) -> bytes:
        if (cubin := self.read()) is None:
            raise OSError(f"another program has just changed or removed {self._path!r}")
        return cubin


def _normalized(name: str) -> str:
    """FlashInfer's C++ joins folders that end in a slash with another slash."""
    if name.startswith("/"):
        raise ManifestError("its name must be relative, with no leading '/'")
    normal = "/".join(part for part in name.split("/") if part not in ("", "."))
    check_path(normal, "the name")
    return normal


def _read_verified(path: StrPath, sha256: str) -> bytes | None:
    """None, unlike no bytes, is a miss: some of the headers beside the kernels may be empty."""
    try:
        with open(path, "rb") as file:
            content = file.read()
    except FileNotFoundError:
        return None
    except OSError as error:
        logger.warning("Cannot read a cached kernel: %s", error)
        return None
    if environment.checksums_disabled():
        return content
    if (found := hashlib.sha256(content).hexdigest()) == sha256.strip().lower():
        return content
    logger.warning("%r has the SHA-256 %s, not %s.", os.fspath(path), found, quoted(sha256))
    return None


def _failed(name: str, error: Exception) -> bytes:
    logger.error("Cannot get the kernel %s: %s", quoted(name, 4096), error)
    return b""
