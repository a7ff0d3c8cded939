"""Small blocking steps on files. What is created gets its mode from the umask or default ACL."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from aioresilient._model.digest import Digest, Hasher
from aioresilient._tasks.threads import stop_if_cancelled

NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL
TEMPORARY = ".tmp"
_READ_SIZE = 1 << 20  # Each read takes the GIL twice, and a larger one leaves the CPU's cache.

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview


def unique_id() -> str:
    return os.urandom(8).hex()


def temporary_in(folder: str, key: str = "", unique: str = "") -> str:
    """A new name for a file that is about to be renamed. `key` tells whose it is, if it stays."""
    return f"{folder}/{key}.{unique or unique_id()}{TEMPORARY}"


def in_folder(path: str, create: Callable[[], T]) -> T:
    """Create `path`, and its folders if they are missing or have just been removed."""
    for _ in range(8):
        try:
            return create()
        except FileNotFoundError:
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                os.makedirs(os.path.dirname(path))
    return create()


def missing_folders(path: str) -> list[str]:
    """Those of a folder and its parents that do not exist, innermost first."""
    missing, folder = [], path
    while folder and not os.path.lexists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    return missing


def open_in_folder(path: str, flags: int) -> int:
    return in_folder(path, lambda: os.open(path, flags, 0o666))


def remove(path: str) -> None:
    """Delete what is no longer needed. Failing to is no reason to fail a transfer."""
    with contextlib.suppress(OSError):
        os.unlink(path)


def remove_tree(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def status_of(path: str, *, follow_symlinks: bool = True) -> os.stat_result | None:
    """None if the path is missing. Any other failure is raised, since it does not mean "no"."""
    try:
        return os.stat(path) if follow_symlinks else os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_under(root: str) -> Iterator[str]:
    """Their paths, relative to `root`."""
    for folder, _, names in os.walk(root):
        prefix = f"{folder}/"[len(root) + 1 :]
        yield from (prefix + name for name in names)


def read_if_present(path: str) -> bytes:
    """Empty if the file is missing, or is another user's and cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return b""


def append_line(path: str, line: bytes) -> int:
    """Append in one write, so that processes do not mix their lines. Returns the new size."""
    descriptor = open_in_folder(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    try:
        os.write(descriptor, b"\n" + line)  # The line before may be torn.
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    finally:
        os.close(descriptor)


def write_at(descriptor: int, data: Bytes, offset: int) -> None:
    view = memoryview(data)
    while view:
        written = os.pwrite(descriptor, view, offset)
        view, offset = view[written:], offset + written


def read_span(descriptor: int, start: int, end: int) -> Iterator[memoryview]:
    """Yield the bytes of a span in one reused buffer, as far as the file goes."""
    buffer = memoryview(bytearray(min(_READ_SIZE, end - start)))
    while start < end and (count := os.preadv(descriptor, [buffer[: end - start]], start)):
        yield buffer[:count]
        start += count
        stop_if_cancelled()


def hash_span(hasher: Hasher, descriptor: int, start: int, end: int) -> None:
    for chunk in read_span(descriptor, start, end):
        hasher.update(chunk)


def matches(path: str, digest: Digest) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            hasher = digest.hasher(size)
            hash_span(hasher, file.fileno(), 0, size)
    except FileNotFoundError:
        return False
    return hasher.hexdigest() == digest.hex


def have_same_bytes(one: str, other: str) -> bool:
    """Unlike `filecmp`, it can be cancelled."""
    if not os.path.isfile(one) or os.path.getsize(one) != os.path.getsize(other):
        return False
    with open(one, "rb") as first, open(other, "rb") as second:
        while (block := first.read(_READ_SIZE)) == second.read(_READ_SIZE):
            if not block:
                return True
            stop_if_cancelled()
    return False


def copy_synced(source: str, target: str) -> None:
    with (
        open(source, "rb", buffering=0) as old,
        open(open_in_folder(target, NEW_FILE), "wb") as new,
    ):
        try:
            new.writelines(read_span(old.fileno(), 0, os.fstat(old.fileno()).st_size))
            new.flush()
            os.fsync(new.fileno())
        except BaseException:
            remove(target)
            raise


def start_writeback(descriptor: int, start: int, length: int) -> None:
    """Have Linux begin to write dirty pages, so that the final sync has less to wait for."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)


def write_atomically(
    path: str | os.PathLike[str],
    data: Bytes,
    *,
    staging: str | None = None,
    sync: bool = True,
    mode: int | None = None,
) -> None:
    """Readers see the old content or the new. The file is prepared in `staging`, or beside it."""
    folder = staging or os.path.dirname(os.path.abspath(path))
    temporary = temporary_in(folder)
    descriptor = open_in_folder(temporary, NEW_FILE)
    try:
        try:
            if mode is not None:
                with contextlib.suppress(PermissionError):  # Some mounts have no modes.
                    os.fchmod(descriptor, mode)
            write_at(descriptor, data, 0)
            if sync:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise
