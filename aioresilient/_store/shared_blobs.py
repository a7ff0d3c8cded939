"""huggingface_hub's store of blobs that repositories share: `<cache>/blobs/<2 hex>/<xet hash>`."""

import contextlib
import os
import stat
from collections.abc import Iterable

from aioresilient._model.tree import Tree, is_hash
from aioresilient._store.files import read_if_present, remove, status_of
from aioresilient._store.lock import FileLock


def shared_blobs_of(cache: str, tree: Tree) -> dict[str, str]:
    """Those of a repository's files that the store has, by their SHA-256."""
    store = os.path.join(cache, "blobs")
    paths = {
        record["lfs_sha256"]: f"{store}/{name[:2]}/{name}"
        for record in (tree.values() if os.path.isdir(store) else ())
        if is_hash(name := record.get("xet_hash", ""), (64,)) and "lfs_sha256" in record
    }
    return {digest: path for digest, path in paths.items() if os.access(path, os.R_OK)}


def shared_copy(cache: str, blob: str) -> str | None:
    """The file in the store that stands for a repository's `blob`, if that is a link to one."""
    if not os.path.islink(blob):
        return None
    target = os.path.realpath(blob)
    store = os.path.realpath(os.path.join(cache, "blobs"))
    if not target.startswith(f"{store}/") or not os.path.isfile(target):
        return None
    # If others know it by another digest, it is the link that is wrong, and not the file.
    return target if {*map(os.path.basename, _users(target))} <= {os.path.basename(blob)} else None


def _users(target: str) -> list[str]:
    """The blobs that have linked to it, relative to the cache. Each is listed before it is made."""
    return os.fsdecode(read_if_present(f"{target}.refs")).split()


def remove_unless_linked(cache: str, target: str, known_users: Iterable[str]) -> None:
    """Under the lock that huggingface_hub takes to link to a file of the store."""

    def links(user: str) -> bool:
        path = os.path.join(cache, user)
        try:
            return os.path.samefile(path, target)
        except PermissionError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            return False

    lock = FileLock(f"{target}.lock")
    try:
        if lock.try_acquire() and not any(map(links, {*known_users, *_users(target)})):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(target)
            remove(f"{target}.refs")
    finally:
        lock.release()


def replace_shared(path: str, target: str) -> None:
    """Rename `path` over a file of the store, whose group and read-only mode it takes."""
    if old := status_of(target):
        with contextlib.suppress(PermissionError):
            os.chmod(path, stat.S_IMODE(old.st_mode))
            os.chown(path, -1, old.st_gid)
    os.replace(path, target)
