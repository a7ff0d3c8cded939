"""macOS, imitated: `ENOTSUP` has a number of its own, and there is no /proc."""

import pytest

from aioresilient._store import leftovers
from aioresilient._store.journal import Header, header_line
from aioresilient._store.leftovers import OwnerState, inspect
from tests.support.data import read_tree
from tests.support.processes import run_python

WITHOUT_LOCKS_OR_LINKS = """
    import errno, fcntl, os, sys
    errno.ENOTSUP = 45
    def refuse(*args):
        raise OSError(45, "Operation not supported")
    fcntl.flock = os.symlink = refuse
    from aioresilient import sync
    print(sync.prefetch("org/model"), end="")
"""


def test_a_mount_without_locks_or_links_works(hub):
    repo = hub.add("org/model", {"config.json": b"{}", "a.bin": bytes(300_000)})
    done = run_python(WITHOUT_LOCKS_OR_LINKS)
    assert done.returncode == 0, done.stderr
    assert read_tree(done.stdout) == repo.files


@pytest.mark.parametrize(("host", "owner"), [(None, OwnerState.GONE), ("other", OwnerState.ALIVE)])
def test_a_dead_owner_on_this_host_is_not_waited_for(tmp_path, monkeypatch, host, owner):
    monkeypatch.setattr(leftovers, "kernel_id", lambda: "")
    monkeypatch.setattr(leftovers, "is_on_this_machine", lambda _: False)
    monkeypatch.setattr(leftovers, "QUIET_AFTER", 3600)
    host = host or leftovers.os.uname().nodename
    header = Header(identity="a", host=host, pid=1, kernel="", locked=True)
    (tmp_path / "key.0.journal").write_bytes(header_line(header))
    assert inspect(f"{tmp_path}/key.0").owner is owner
