"""SeaweedFS on loopback: a real S3 server, which checks signatures and `Content-MD5`.

The `seaweedfs` fixture gives a fresh `Bucket` on it, and skips the test where it is missing.
"""

import contextlib
import json
import os
import signal
import socket

import pytest

from tests.support.daemons import Daemon
from tests.support.environment import dead_url
from tests.support.s3 import KEY_ID, SECRET, Bucket, s3_environment

_PORTS = ["master.port", "volume.port", "filer.port"]
_PORTS += [f"{name}.grpc" for name in (*_PORTS, "s3.port")]
_IDENTITY = {
    "name": "test",
    "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
    "actions": ["Admin", "Read", "Write", "List"],
}


@pytest.fixture(scope="session")
def seaweedfs_server():
    with contextlib.closing(Daemon("weed", "http")) as weed:
        (weed.folder / "s3.json").write_text(json.dumps({"identities": [_IDENTITY]}))
        with contextlib.ExitStack() as stack:
            free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            ports = [f"-{n}={s.getsockname()[1]}" for n, s in zip(_PORTS, free, strict=True)]
        weed.start(
            *["server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={weed.folder}", *ports],
            *["-master.telemetry=false", f"-master.telemetry.url={dead_url()}"],
            *[
                "-master.peers=none",
                "-master.electionTimeout=300ms",
                "-master.heartbeatInterval=50ms",
            ],
            *["-master.volumeSizeLimitMB=256", "-volume.max=200"],
            *["-volume.preStopSeconds=0", "-volume.minFreeSpace=0"],
            *["-s3", f"-s3.port={weed.port}", "-s3.port.iceberg=0", "-s3.config=s3.json"],
            *["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"],
        )
        yield weed
        os.killpg(weed._process.pid, signal.SIGKILL)  # It takes half a minute to stop politely.


@pytest.fixture
def seaweedfs(seaweedfs_server, monkeypatch):
    for name, value in s3_environment(seaweedfs_server.url).items():
        monkeypatch.setenv(name, value)
    return Bucket(seaweedfs_server.url)
