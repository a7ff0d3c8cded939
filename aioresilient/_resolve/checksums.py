"""Listing a source from a checksum file: the files under a folder, or the digest of one file."""

import asyncio
import logging
import os
import re
from contextlib import closing

from aioresilient._model.checksums import ChecksumFile
from aioresilient._model.entry import Entry
from aioresilient._model.paths import quoted
from aioresilient._model.urls import file_name, is_local, redact
from aioresilient._sources.base import Listing, Retrier, Source, retried
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import ManifestError, TransferError

_FILE_EXTENSION = re.compile(
    r"(?i).+\.(?:tar|t?gz|t?bz2|t?xz|zst|zip|7z|iso|img|qcow2|deb|rpm|whl|jar|exe|msi|dmg|run"
    r"|bin|pth?|ckpt|safetensors|gguf|onnx|h5|np[yz]|jsonl?|txt)"
)
"""Only those that no folder has: `v1.2`, `llama.cpp` and `train.parquet` may be folders."""
_PROBE_TIMEOUT = 5.0
_logger = logging.getLogger("aioresilient")


async def list_by_checksums(
    base: str, url: str, data: bytes, source: Source, retrier: Retrier, *, several: bool
) -> Listing:
    """What `base`, which `source` serves, holds according to the checksum file `url`.

    `several` says that the call has other sources too.
    """
    name, what = file_name(base), redact(url)
    checksums = await disk_threads.run(ChecksumFile, data, what)
    if several and not await disk_threads.run(checksums.names):
        raise ManifestError(
            f"{what} names no file, so it is for one source; give the output of sha256sum"
        )
    if checksums.signed:
        _logger.warning("%s is signed, but its PGP signature was not checked", what)
    one_file = await disk_threads.run(_is_file_by_name, base, url, checksums)
    if not (await _serves_file(base, source, retrier) if one_file is None else one_file):
        if several:
            _logger.warning(
                "%s is the list for each source, so every folder gets the same files; "
                "fetch one source at a time",
                what,
            )
        return Listing(name, await disk_threads.run(checksums.entries, base), single=False)
    sidecar = file_name(url).rpartition(".")[0] == name  # As app.tar.sha256 is for app.tar.
    digest = await disk_threads.run(lambda: checksums.digest_of(name, any_name=sidecar))
    if digest is None:
        raise ManifestError(
            f"{what} gives no SHA-256, SHA-512, SHA-1 or MD5 digest for {quoted(name)}; "
            "use the checksum file that names it, or end the source with / if it is a folder"
        )
    return Listing(name, (Entry(path=name, urls=(base,), digest=digest),), single=True)


def _is_file_by_name(base: str, url: str, checksums: ChecksumFile) -> bool | None:
    """Whether `base` is one file and not a folder. None if only its server can tell."""
    name, path = file_name(base), redact(base)
    if is_local(base) and os.path.exists(base):
        return not os.path.isdir(base)
    if path.endswith("/") or redact(url).startswith(f"{path}/"):
        return False
    if not is_local(base) and path.count("/") == 2:  # A whole host or bucket.
        return False
    listed = checksums.names()
    # A folder may hold a file of its own name, as tool/tool, but hardly one with an extension.
    if not listed or (name in listed and "." in name):
        return True
    return True if _FILE_EXTENSION.fullmatch(name) else None


async def _serves_file(url: str, source: Source, retrier: Retrier) -> bool:
    """A server answers for a folder with an error, or with an index in HTML, XML or JSON."""
    start = memoryview(bytearray(64))

    async def read(_: object) -> int:
        with closing(await reader.open((0, len(start)))) as reply:
            return await reply.readinto(start)

    if source.offline:
        return False
    await source.prepare(url)
    reader = source.reader(url, Entry(path="probe", urls=(url,)))
    try:
        async with asyncio.timeout(_PROBE_TIMEOUT):  # Mirrors may hold the files if it is down.
            count = await retried(retrier, read, reader.host, reader.name)
    except (TransferError, TimeoutError):
        return False
    return bytes(start[:count]).lstrip()[:1] not in (b"", b"<", b"[", b"{")
