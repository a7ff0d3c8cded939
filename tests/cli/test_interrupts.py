"""Signals, and what they leave behind: resuming, --fresh and `clean`."""

import contextlib
import json
import signal

import pytest

from tests.support.data import MiB, blob, read_tree
from tests.support.processes import run_cli, start_cli, start_python
from tests.support.waiting import wait_until

FILES = {"model.safetensors": blob(4 * MiB)}


@contextlib.contextmanager
def stuck_halfway(hub, *arguments):
    """A command that has written some of the file, and will get no more."""
    hub.add("org/model", FILES)

    def stall(request, reply):
        start = request.range[0] if request.range else 0
        reply.stall_after = max(0, 2 * MiB - start)

    hub.cdn.bend(stall)
    with start_cli("get", "org/model", "--json", *arguments) as child:
        assert any(json.loads(line).get("bytes_done", 0) >= 2 * MiB for line in child.stdout)
        yield child
    hub.cdn.unbend()
    hub.reset()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_transfer_and_the_next_run_resumes(hub, tmp_path, number):
    with stuck_halfway(hub, "--to", tmp_path / "out") as child:
        child.send_signal(number)
        child.send_signal(number)
        assert (child.communicate(timeout=30)[1], child.returncode) == ("", 128 + number)
    assert not (tmp_path / "out").exists()

    assert run_cli("get", "org/model", "--to", tmp_path / "out").returncode == 0

    assert read_tree(tmp_path / "out") == FILES
    assert hub.file_bytes() < 3 * MiB


def test_fresh_starts_again(hub, tmp_path):
    with stuck_halfway(hub, "--to", tmp_path) as child:
        child.terminate()
        child.communicate(timeout=30)

    assert run_cli("get", "org/model", "--to", tmp_path, "--fresh").returncode == 0

    assert hub.file_bytes() >= 4 * MiB


def test_a_signal_ends_a_rate_limits_wait(hub):
    hub.refuse(429, {"Retry-After": 300})

    with start_cli("get", "org/model", "--json") as child:
        assert any(json.loads(line).get("waiting") for line in child.stdout)
        child.send_signal(signal.SIGINT)
        assert (child.communicate(timeout=30)[1], child.returncode) == ("", 130)


def test_a_signal_ends_the_command_though_a_write_hangs(server, tmp_path):
    code = """
        import os, sys, threading
        from aioresilient._cli import main

        def hang(*arguments):
            print("hanging", file=sys.stderr, flush=True)
            threading.Event().wait()

        os.pwrite = os.pwritev = hang
        main()
    """
    url = server.put("/a.bin", blob(4 * MiB))

    with start_python(code, "get", url, "--to", tmp_path, "-q") as child:
        assert "hanging" in child.stderr.readline()
        child.terminate()
        assert child.wait(30) == 143


def test_a_signal_ends_a_wait_for_standard_input():
    environment = {"PYTHONPROFILEIMPORTTIME": 1}
    with start_cli("get", "--manifest", "-", env=environment) as child:
        assert any(line.endswith(" aioresilient._cli.invocation\n") for line in child.stderr)
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 130
        assert "Traceback" not in child.stderr.read()


@pytest.mark.parametrize("where", ["cache", "folder"])
def test_clean_spares_a_live_partial_file_and_removes_an_abandoned_one(
    hub, hub_cache, tmp_path, where
):
    folder = tmp_path if where == "folder" else hub_cache

    def clean():
        done = run_cli("clean", "--json", *([folder] if where == "folder" else []))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def large_files():
        return [path for path in folder.rglob("*") if path.stat().st_size >= MiB]

    with stuck_halfway(hub, *(["--to", folder] if where == "folder" else [])):
        while_live = clean()
        assert wait_until(large_files)
    afterwards = clean()

    assert (while_live["files"], while_live["files_in_use"]) == (0, 1)
    assert (afterwards["files"], afterwards["files_in_use"]) == (1, 0)
    assert afterwards["bytes_freed"] >= 2 * MiB
    assert not large_files()


def test_clean_is_content_with_a_cache_that_was_never_made(hub_cache):
    done = run_cli("clean")

    assert done.stdout == f"Removed 0 partial files and freed 0 B in {hub_cache}.\n"
    assert not hub_cache.exists()
