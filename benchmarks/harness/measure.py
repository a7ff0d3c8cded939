"""Time one whole process, and count what it cost the server."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field

_OWN_SETTINGS = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_", "PYTHONDONTWRITEBYTECODE")
_BUCKET_SETTINGS = ("AWS_", "RCLONE_", "S3_", "BOTO_")
_NETWORK_SETTINGS = ("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


class ToolFailed(Exception):
    """A process ended with an error."""


@dataclass
class Traffic:
    requests: int = 0
    connections: int = 0
    sent: int = 0  # Bytes of files.
    xorbs: int = 0  # Requests for Xet's data.
    received: int = 0  # Bytes of uploads.
    stored: dict = field(default_factory=dict)  # The size of each uploaded object, by its key.
    cpu: float = 0.0
    first_byte: float | None = None  # time.monotonic(), which all processes share.


@dataclass
class Run:
    started: float
    seconds: float
    timed_out: bool
    cpu: float
    peak_memory: int  # Bytes resident, in the largest process if there are several.
    stdout: str
    traffic: Traffic = field(default_factory=Traffic)


def environment(home, **settings):
    """This environment without the user's caches, tokens, proxies and authorities."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_OWN_SETTINGS + _BUCKET_SETTINGS)
        and not name.upper().endswith(_NETWORK_SETTINGS)
    }
    quiet = {f"HF_HUB_DISABLE_{what}": "1" for what in ("TELEMETRY", "PROGRESS_BARS")}
    quiet["HF_XET_TELEMETRY_ENABLED"] = "0"
    given = {name: str(value) for name, value in settings.items() if value is not None}
    return {**inherited, **quiet, "HOME": str(home), **given}


def measure(command, *, env, server, limit=120.0):
    """Run a command to its end, or for `limit` seconds."""
    server.take_traffic()
    with tempfile.NamedTemporaryFile("r") as usage:
        # A child's peak memory starts at its parent's size, so the parent must be a small one.
        timed = ["/usr/bin/time", "-q", "-f", "%U %S %M", "-o", usage.name, *map(str, command)]
        started = time.monotonic()
        status, stdout, stderr = _run(timed, env, limit)
        seconds = time.monotonic() - started
        user, system, kib = map(float, usage.read().split() or (0, 0, 0))
    timed_out = seconds >= limit and status == -signal.SIGKILL
    if status and not timed_out:
        raise ToolFailed(f"exit status {status}: {stderr.strip()[-1000:]}")
    traffic = server.take_traffic()
    return Run(started, seconds, timed_out, user + system, int(kib * 1024), stdout, traffic)


def _run(command, env, limit):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, process_group=0, **pipes) as process:
        # Not communicate(timeout=...), whose polling would add to the time.
        timer = threading.Timer(limit, _kill_group, [process])
        timer.start()
        try:
            stdout, stderr = process.communicate()
        except BaseException:
            _kill_group(process)
            raise
        finally:
            timer.cancel()
    return process.returncode, stdout, stderr


def _kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
