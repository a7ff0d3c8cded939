"""Files and folders on this machine, which may be shared storage. Every call runs in a thread."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._model.limits import MAX_FILES
from aioresilient._model.paths import STATE_FOLDER, check_path, printable
from aioresilient._model.ranges import ByteRange
from aioresilient._model.urls import file_name
from aioresilient._sources.base import (
    Listing,
    Reader,
    Reply,
    Retrier,
    Source,
    listed_version,
    with_read_timeout,
)
from aioresilient._tasks.deferred_close import DeferredClose
from aioresilient._tasks.pools import read_threads
from aioresilient._tasks.threads import ThreadPool
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError

Identity = tuple[int, int]

_NAMES_PER_CALL = 256
"""A cancel waits for one call in a thread, and on NFS each name costs a request."""
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_HUB_BLOB = re.compile(
    r"/(?:model|dataset|space|kernel)s--[^/]+/blobs/([0-9a-f]{40}|[0-9a-f]{64})\Z"
)
_SHA256_SNAPSHOT = re.compile(r"/snapshots/[0-9a-f]{64}(?:/|$)")


class LocalSource(Source):
    def __init__(self, absolute: Callable[[str], str]) -> None:
        """`absolute` completes a relative path, as of the start of the call."""
        self._absolute = absolute

    async def list(self, url: str, retrier: Retrier) -> Listing:
        async def request(timeout: float) -> Listing:
            walk = partial(list_local, self._absolute(url), read_threads)
            return await with_read_timeout(walk, 4 * timeout, url)

        return await retrier(request, LocalReader.host, printable(url))

    def reader(self, url: str, entry: Entry) -> Reader:
        return LocalReader(self._absolute(url), read_threads, listed_version(entry, url))


async def list_local(
    path: str, workers: ThreadPool, on_page: Callable[[], None] = lambda: None
) -> Listing:
    """List a file, or the regular files below a folder, through links."""
    root, single = await workers.run(_look_at, path)
    if single is not None:
        return Listing(single.path, (single,), single=True)
    entries: list[Entry] = []
    walk, seen = _walk(root), 0
    while batch := await workers.run(list, islice(walk, _NAMES_PER_CALL)):
        entries += filter(None, batch)
        seen += len(batch)
        on_page()
        # Folders count too, since a few links can multiply them without end.
        if len(entries) > MAX_FILES or seen > 2 * MAX_FILES:
            raise ManifestError(
                f"{printable(root)} holds more than {MAX_FILES:,} files or folders; "
                "choose a sub-folder"
            )
    if not entries:
        raise NotFoundError(f"{printable(root)} holds no files; check the path and its mount")
    entries.sort(key=lambda entry: entry.path)
    name = file_name(os.path.normpath(root))  # noqa: ASYNC240 - it only looks at the text
    return Listing(name, tuple(entries), single=False)


def _look_at(path: str) -> tuple[str, Entry | None]:
    """The absolute path, and its entry unless it is a folder."""
    with _translated(path):
        root = str(Path(os.path.expanduser(path)).absolute())
        status = os.stat(root)
        if stat.S_ISDIR(status.st_mode):
            return root, None
        _check_regular(status, root)
        real_folder = os.path.realpath(os.path.dirname(root))
        digest = _blob_digest(root, real_folder) if os.path.islink(root) else None
        return root, _entry(os.path.basename(root), root, status, digest)


def _walk(root: str) -> Iterator[Entry | None]:
    """One item for each name: a file's entry, or None. No descriptor is open between items."""
    with _translated(root):
        real_root = Path(root).resolve()
        above = frozenset(_identity(os.stat(path)) for path in (real_root, *real_root.parents))
    folders = [(root, "", above)]
    while folders:
        folder, prefix, above = folders.pop()
        with _translated(folder), os.scandir(folder) as scan:
            items = [item for item in islice(scan, 2 * MAX_FILES + 2) if not _is_ours(item)]
            real_folder = os.path.realpath(folder)
        for item in items:
            status = _status_of(item)
            if status is not None and stat.S_ISREG(status.st_mode):
                digest = _blob_digest(item.path, real_folder) if item.is_symlink() else None
                yield _entry(prefix + item.name, item.path, status, digest)
                continue
            if status is not None and stat.S_ISDIR(status.st_mode):
                check_path(prefix + item.name)
                # Only a link can loop, and some FUSE mounts give all folders one inode number.
                if not (item.is_symlink() and _identity(status) in above):
                    folders.append(
                        (item.path, f"{prefix}{item.name}/", above | {_identity(status)})
                    )
            yield None


def _is_ours(item: os.DirEntry[str]) -> bool:
    """A destination's state, or the staging area of one that has not appeared yet."""
    return item.name.startswith(".") and item.name.endswith(STATE_FOLDER)


def _status_of(item: os.DirEntry[str]) -> os.stat_result | None:
    """None for a file that was removed since its folder was read."""
    try:
        return item.stat()
    except OSError as error:
        if error.errno == errno.ENOENT and not os.path.lexists(item.path):
            return None
        with _translated(item.path):
            raise


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def _entry(path: str, url: str, status: os.stat_result, digest: Digest | None) -> Entry:
    version = _version(status)
    return Entry(path=path, urls=(url,), size=status.st_size, digest=digest, version=version)


def _version(status: os.stat_result) -> str:
    """The same on every client of a shared file system, which device and inode numbers are not."""
    return f"{status.st_size}-{status.st_mtime_ns}"


def _blob_digest(link: str, real_folder: str) -> Digest | None:
    """The digest that names the blob, if `link` points at one in a Hugging Face cache."""
    target = os.path.normpath(os.path.join(real_folder, os.readlink(link)))
    match = _HUB_BLOB.search(target)
    if match is None:
        return None
    if len(match[1]) == 40:
        return Digest("git-sha1", match[1])
    # Where git itself uses SHA-256, the name does not tell a git hash from a plain one.
    return None if _SHA256_SNAPSHOT.search(real_folder) else Digest("sha256", match[1])


def _check_regular(status: os.stat_result, path: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise ManifestError(f"{printable(path)} is not a regular file; name a file instead")


@contextlib.contextmanager
def _translated(path: str) -> Iterator[None]:
    """Name the errors that will not pass. The others stay as they are, for the engine to judge."""
    try:
        yield
    except PermissionError:
        raise AccessDeniedError(f"{printable(path)} is not readable; check its mode") from None
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        if os.path.islink(path):
            raise NotFoundError(f"{printable(path)} is a broken link; mend or remove it") from None
        raise NotFoundError(f"{printable(path)} does not exist; check the path") from None


class LocalReader:
    """A file that is opened afresh for each range, since a stale handle never recovers."""

    host = "local"

    def __init__(self, path: str, workers: ThreadPool, version: str | None = None) -> None:
        self.name = printable(path)
        self._version = version
        self._path = path
        self._workers = workers

    async def open(self, span: ByteRange | None) -> Reply:
        return await self._workers.run(self._open, span, undo=_LocalReply.close)

    def _open(self, span: ByteRange | None) -> "_LocalReply":
        with _translated(self._path):
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            descriptor = os.open(os.path.expanduser(self._path), os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            _check_regular(status, self._path)
            if self._version not in (None, _version(status)):
                raise SourceChangedError(f"{self.name} has changed since it was listed")
            os.set_blocking(descriptor, True)
        except BaseException:
            os.close(descriptor)
            raise
        return _LocalReply(self.name, descriptor, status, span, self._workers)


class _LocalReply:
    def __init__(
        self,
        name: str,
        fd: int,
        status: os.stat_result,
        span: ByteRange | None,
        workers: ThreadPool,
    ) -> None:
        self.offset, end = span or (0, status.st_size)
        self.size: int | None = status.st_size
        self.version: str | None = _version(status)
        self.weak = False
        self.ranged = True
        self._name, self._fd, self._workers = name, fd, workers
        self._position, self._end = self.offset, min(end, status.st_size)
        self._in_use = DeferredClose(
            partial(TransientError, f"{name} was closed before it had been read")
        )

    async def readinto(self, buffer: memoryview) -> int:
        wanted = min(len(buffer), self._end - self._position)
        if wanted <= 0:
            return 0
        count = await self._workers.run(self._read, buffer[:wanted], self._position)
        self._position += count
        return count

    def _read(self, buffer: memoryview, position: int) -> int:
        with self._in_use, _translated(self._name):
            count = os.preadv(self._fd, [buffer], position)
            if _version(os.fstat(self._fd)) != self.version:
                raise SourceChangedError(f"{self._name} changed while it was being read")
        if not count:
            raise TransientError(f"{self._name} ended at byte {position:,} of {self.size:,}")
        return count

    def close(self) -> None:
        self._in_use.close(partial(_close, self._fd))


def _close(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # It is closed all the same, and was only read.
        os.close(descriptor)
