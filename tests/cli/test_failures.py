"""Each foreseen failure is one line and its own exit status."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.data import sha256
from tests.support.processes import run_cli, start_cli


def assert_fails(done, status, says):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    [line] = [
        line
        for line in done.stderr.splitlines()
        if not line.startswith(("warning", "0 of", "no files"))
    ]
    assert line.startswith("error: ")
    assert says in line


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("fetch org/model", "aioresilient --help"),
        ("get", "no source"),
        ("get org/model --incude x", "--include"),
        ("get org/model --connections 0", "--connections"),
        ("get org/model --max-rate fast", "50M"),
        ("get org/model --max-rate 0", "--max-rate"),
        ("get org/model --timeout nan", "--timeout"),
        ("get org/model --to=", "--to"),
        ("get org/model --to -", "standard output"),
        ("get org/model --exclude *.bin *.json", "'*.json' is wanted"),
        ("get org/model --include * --exclude a config.json", "'config.json' is wanted"),
        ("get org/model --checksums SUMS", "its own digests"),
        ("get org/model --token hf_é", "token"),
        ("get org/model --weights paper", "safetensors"),
        ("get org//model", "org/name"),
        ("get datasets/org/model --repo-type space", "--repo-type"),
        ("get org/model config.json org/other", "two commands"),
        ("get --manifest absent.json", "absent.json"),
        ("get --manifest - org/model", "only one"),
        ("get --manifest http://127.0.0.1/m.json?token=x", "pipe it"),
        ("get --manifest -", "line 1"),
        ("lock org/model org/other", "one source"),
        ("verify ./model", "--to"),
    ],
)
def test_bad_usage_exits_with_2(hub, tmp_path, arguments, says):
    hub.add("org/model", {"config.json": "{}"})

    assert_fails(run_cli(*arguments.split(), input="{,", cwd=tmp_path), 2, says)
    assert not list(tmp_path.iterdir())


def test_a_missing_repository_exits_with_3(hub):
    assert_fails(run_cli("get", "org/absent", "--token", hub.token), 3, "org/absent")


def test_a_refused_token_exits_with_4_and_is_not_shown(hub):
    hub.add("org/model", {"config.json": "{}"})

    done = run_cli("get", "org/model", "--token", "hf_Revoked")

    assert_fails(done, 4, "token")
    assert "hf_Revoked" not in done.stderr


def test_wrong_bytes_exit_with_5(server, tmp_path):
    url = server.put("/a.bin", b"wrong")

    done = run_cli("get", url, "--sha256", sha256(b"right"), "--to", tmp_path, "-q")

    assert_fails(done, 5, sha256(b"wrong"))


def test_a_destination_that_cannot_be_made_exits_with_6(server, tmp_path):
    (tmp_path / "file").touch()

    done = run_cli("get", server.put("/a.bin", b"a"), "--to", tmp_path / "file" / "a.bin")

    assert_fails(done, 6, str(tmp_path / "file"))


def test_a_passed_deadline_exits_with_7(server, tmp_path):
    server.bend(stall_after=1)

    done = run_cli("get", server.put("/a.bin", b"abc"), "--to", tmp_path, "--timeout", 0.3)

    assert_fails(done, 7, "timeout of 0.3 s")


def test_json_reports_the_error_as_its_last_event(hub):
    done = run_cli("get", "org/absent", "--token", hub.token, "--json")

    event = json.loads(done.stdout.splitlines()[-1])
    assert done.stderr == f"error: {event.pop('message')}\n"
    assert event == {"event": "error", "error": "NotFoundError", "status": 3}


def test_typed_text_cannot_steer_the_terminal():
    assert_fails(run_cli("get", "--manifest", "\x1b[2J"), 2, r"\x1b[2J")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_lock_file_that_does_not_fit_exits_with_6(hub):
    hub.add("org/model", {"config.json": "{}"})

    with open("/dev/full", "w") as full:
        done = run_cli("lock", "org/model", stdout=full)

    assert done.returncode == 6
    assert done.stderr.startswith("error: cannot write to standard output")


def test_a_reader_that_left_ends_the_command_in_silence(hub):
    hub.add("org/model", {"config.json": "{}"})

    with start_cli("get", "org/model", "--dry-run", "-q") as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait(60)) == ("", 128 + signal.SIGPIPE)


def test_a_local_folder_without_its_dot_is_pointed_out(hub, tmp_path):
    (tmp_path / "models/bert").mkdir(parents=True)
    (tmp_path / "nfs/bert").mkdir(parents=True)

    for name in ("models/bert", "nfs/bert"):
        assert_fails(run_cli("get", name, cwd=tmp_path), 3, f"write ./{name}")


def test_a_dataset_that_is_taken_for_a_model_is_pointed_out(hub):
    hub.add("org/data", {"a.csv": "a"}, type="dataset")

    assert_fails(run_cli("get", "org/data"), 3, "datasets/org/data")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always UTF-8")
def test_a_name_that_the_locale_lacks_exits_with_6(hub):
    hub.add("org/model", {"模型.json": "{}"})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}

    assert_fails(run_cli("get", "org/model", env=ascii_only), 6, "PYTHONUTF8=1")


def test_having_no_standard_output_is_no_failure(hub):
    hub.add("org/model", {"config.json": "{}"})
    command = ["sh", "-c", '"$0" -m aioresilient get -q org/model >&-', sys.executable]

    done = subprocess.run(command, capture_output=True, timeout=60, check=False)

    assert (done.returncode, done.stderr) == (0, b"")
