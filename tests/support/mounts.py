"""Small and read-only file systems, which only one forked process sees.

with_mounts(scenario, *args)    # runs it in a process of its own, or skips the test
mount_tmpfs(folder, "size=4m")  # these three are for the scenario
remount(folder, "size=8m")
make_read_only(folder)
"""

import ctypes
import os
import sys
from pathlib import Path

import pytest

from tests.support.zygote import fork

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 1 << 14, 1 << 18


def with_mounts(scenario, *args):
    if sys.platform == "linux":
        with fork(_in_private, scenario, args) as child:
            if child.result():
                return
    pytest.skip("this process may not have mounts of its own")


def _in_private(scenario, args):
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _NEW_MOUNTS | (_NEW_USERS if user else 0))
        if user:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"0 {user} 1")
            Path("/proc/self/gid_map").write_text(f"0 {group} 1")
        _mount("none", "/", _RECURSIVE | _PRIVATE)
    except OSError:
        return False
    scenario(*args)
    return True


def mount_tmpfs(folder, options):
    _mount("tmpfs", folder, 0, options)


def remount(folder, options):
    _mount("tmpfs", folder, _REMOUNT, options)


def make_read_only(folder):
    _mount(folder, folder, _BIND)
    kept = os.statvfs(folder).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _mount(folder, folder, _REMOUNT | _BIND | _READ_ONLY | kept)


def _mount(source, folder, flags, options=""):
    places = os.fsencode(source), os.fsencode(folder)
    _call("mount", *places, b"tmpfs", ctypes.c_ulong(flags), options.encode())


def _call(name, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
