"""A real Ray cluster on this machine that can reach nothing outside it.

Left as it comes, Ray probes cloud metadata addresses and sends a usage report, even with its
statistics off. So it only ever starts under all of these guards together:

- a network namespace that holds loopback alone;
- a temporary HOME with `ray_bootstrap_config.yaml`, which makes Ray skip the probes;
- statistics off, their report aimed at a sink of our own, and loopback as the node's address;
- no API server, the process that would probe and report.

    subprocess.run(isolated([sys.executable, "script.py"]))     # unless why_not_isolated()
    with LocalCluster(nodes=3) as cluster:                      # in script.py; refuses elsewhere
        cluster.ids, cluster.address, cluster.logs
        node_id = cluster.add(labels={"role": "late"})
        cluster.kill(node_id)
"""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.support.server import Server
from tests.support.waiting import wait_until

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_NOTICE_DEATHS_SOON = {"health_check_period_ms": 1000, "health_check_failure_threshold": 3}


def isolated(command):
    """The command, in new network and mount namespaces. It may mount a small disk to fill."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", *user, "--net", "--mount", *command]


def why_not_isolated():
    """Why this machine cannot make the namespaces, or None if it can."""
    try:
        done = subprocess.run(isolated(["true"]), capture_output=True, text=True)
    except FileNotFoundError:
        return "there is no `unshare` command"
    return (done.stderr.strip() or "`unshare` failed") if done.returncode else None


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def raise_loopback():
    """A new namespace starts with its loopback down."""
    if not is_isolated():
        raise RuntimeError("Ray may only start in a network namespace that holds loopback alone")
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


class LocalCluster:
    """Nodes with Ray's smallest usual object store, 150 MiB, and this process as their driver."""

    def __init__(self, nodes):
        self._size = nodes
        self._nodes = {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._guard(stack)
            import ray
            from ray.cluster_utils import Cluster

            stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
            self._cluster = Cluster()
            stack.callback(self._cluster.shutdown)
            for number in range(self._size):
                head = {} if number else {"_system_config": _NOTICE_DEATHS_SOON}
                self.add(labels={"number": str(number)}, **head)
            self.address = self._cluster.address
            stack.callback(ray.shutdown)
            ray.init(address=self.address, logging_level="warning")
            self.logs = Path(self._cluster.head_node.get_logs_dir_path())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()
        assert not self._sink.requests, "Ray tried to send a usage report"

    def _guard(self, stack):
        raise_loopback()
        if "ray" in sys.modules:
            raise RuntimeError("Ray reads its settings on import, so import it after the guards")
        # Short, since Ray puts Unix sockets under it.
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        self._sink = stack.enter_context(Server())
        self.environment = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": self._sink.url,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        stack.enter_context(mock.patch.dict(os.environ, self.environment))

    @property
    def ids(self):
        return list(self._nodes)

    def add(self, **options):
        with mock.patch.dict(os.environ, self.environment):
            node = self._cluster.add_node(include_dashboard=False, **options)
        self._nodes[node.node_id] = node
        return node.node_id

    def kill(self, node_id):
        """Kill all of a node's processes, and wait until Ray has noticed."""
        import ray

        self._cluster.remove_node(self._nodes.pop(node_id), allow_graceful=False)
        wait_until(lambda: node_id not in {n["NodeID"] for n in ray.nodes() if n["Alive"]})
