"""A network namespace that holds loopback alone. hf_xet's defaults name a public host."""

import os
import subprocess
import sys

from tests.support.ray_cluster import is_isolated, raise_loopback


def enter():
    """Start this program again in one, unless it is there already."""
    if not is_isolated():
        user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        unshare = ["unshare", *user, "--net"]
        if subprocess.run([*unshare, "true"]).returncode:
            sys.exit("hf_xet runs only in a network namespace; leave it out with --tools")
        os.execvp(unshare[0], [*unshare, sys.executable, *sys.argv])
    raise_loopback()
