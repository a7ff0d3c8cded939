"""What the file system under a folder can do, and how much free space it has."""

import contextlib
import errno
import functools
import os
from typing import NamedTuple

from aioresilient._model.paths import printable
from aioresilient.errors import DiskError

_ALLOCATING = frozenset({"btrfs", "ext4", "f2fs", "overlay", "xfs"})
"""Elsewhere glibc may emulate `posix_fallocate` by writing to every block."""
_LOCAL = _ALLOCATING | {"ext2", "ext3", "tmpfs", "zfs"}


@functools.cache
def kernel_id() -> str:
    """Differs between machines and between boots, and is shared by containers. Empty if unknown."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


@functools.cache
def _kind(device: int) -> str:
    number = f"{os.major(device)}:{os.minor(device)}"
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            if line.split()[2] == number:
                return line.partition(" - ")[2].split()[0]
    return ""


def is_on_this_machine(descriptor: int) -> bool:
    return _kind(os.fstat(descriptor).st_dev) in _LOCAL


def preallocate(descriptor: int, size: int) -> None:
    if size and _kind(os.fstat(descriptor).st_dev) in _ALLOCATING:
        os.posix_fallocate(descriptor, 0, size)
    else:
        os.ftruncate(descriptor, size)


def clock_of(folder: str) -> float:
    """The time by the clock that stamps the folder's files, which on NFS is not ours."""
    os.utime(folder)
    return os.stat(folder).st_mtime


class Space(NamedTuple):
    """What a destination needs of its file system, and what that has, in bytes."""

    device: int
    needed: int
    free: int


def nearest_folder(path: str) -> str:
    """`path` if it is a folder, or else the first one above it that exists."""
    while not os.path.isdir(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def free_bytes(folder: str) -> int | None:
    """None where the file system does not tell, as many FUSE mounts do not."""
    try:
        status = os.statvfs(nearest_folder(folder))
    except OSError:
        return None
    return status.f_bavail * status.f_frsize if status.f_blocks else None


def check_room(folder: str, needed: int, *, shown: str) -> None:
    free = free_bytes(folder)
    if free is not None and needed > free:
        raise no_room(shown, needed, free)


def disk_error(error: OSError, folder: str, needed: int) -> DiskError:
    """Explain a failure of the destination, which still had `needed` bytes to take."""
    if error.errno == errno.ENOSPC:
        return no_room(folder, needed, free_bytes(folder) or 0)
    if error.errno == errno.EDQUOT:
        more = f" and {needed:,} more bytes are needed" if needed else ""
        return DiskError(
            f"the quota for {printable(folder)} is spent{more}; "
            "make room and run again, which resumes"
        )
    culprit = printable(os.fsdecode(error.filename2 or error.filename or folder))
    reason = error.strerror or error
    return DiskError(f"cannot write {culprit} ({reason}); fix that or choose another destination")


def no_room(folder: str, needed: int, free: int) -> DiskError:
    figures = f"{needed:,} bytes are needed and {free:,} are free"
    if needed <= free:  # It may be out of inodes.
        figures = f"it takes no more, with {free:,} bytes free"
    return DiskError(
        f"{printable(folder)} is too full: {figures}; make room and run again, which resumes"
    )
