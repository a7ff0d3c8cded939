"""Manifests and checksum lists that come several at a time, or through pipes."""

import json
import os
import subprocess
import sys

import pytest

from aioresilient._cli.documents import read_manifests
from tests.support.data import read_tree, sha256
from tests.support.processes import run_cli


def manifest_of(server, path, **fields):
    return json.dumps({"files": [{"path": path, "url": server.put(f"/{path}", b"x")}], **fields})


def run_in_shell(line, *arguments, cwd=None):
    command = ["bash", "-c", f'"$0" -m aioresilient {line}', sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=cwd, check=False)


def test_several_manifests_are_several_sources(server, tmp_path):
    (tmp_path / "a.lock.json").write_text(manifest_of(server, "a.txt"))
    (tmp_path / "b.json").write_text(manifest_of(server, "b.txt", name="named"))
    both = ("--manifest", "a.lock.json", "--manifest", "b.json", "--to", "out")

    done = run_cli("get", *both, cwd=tmp_path)

    assert done.stdout.split() == [f"{tmp_path}/out/a", f"{tmp_path}/out/named"]
    assert read_tree(tmp_path / "out/a") == {"a.txt": b"x"}
    assert read_tree(tmp_path / "out/named") == {"b.txt": b"x"}
    (tmp_path / "out/a/a.txt").unlink()
    assert run_cli("verify", *both, cwd=tmp_path).returncode == 5


def test_a_broken_one_of_several_manifests_is_named(server, tmp_path):
    (tmp_path / "a.json").write_text(manifest_of(server, "a.txt"))
    (tmp_path / "b.json").write_text("{")

    done = run_cli("get", "--manifest", "a.json", "--manifest", "b.json", cwd=tmp_path)

    assert (done.returncode, server.requests) == (2, [])
    assert done.stderr.startswith("error: 'b.json': the manifest is not valid JSON")


def test_a_manifest_comes_through_a_pipe_with_every_standard_stream_closed(server, tmp_path):
    line = 'get --manifest <(echo "$1") --to out <&- >&- 2>&-'

    done = run_in_shell(line, manifest_of(server, "a.txt"), cwd=tmp_path)

    assert (done.returncode, read_tree(tmp_path / "out")) == (0, {"a.txt": b"x"})


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ("get --manifest - <&-", 2, "standard input, which is closed"),
        ("get ./ --checksums - <&-", 2, "standard input, which is closed"),
        ("get --manifest /dev/stdin <&-", 2, "not valid JSON"),
        ("get --manifest - 0>/dev/null", 2, "cannot read '-'"),
        ("get --manifest /", 2, "Is a directory"),
        ("lock org/model >&-", 6, "standard output is closed"),
    ],
)
def test_a_stream_that_cannot_be_used_gives_one_sentence(line, status, says):
    done = run_in_shell(line)

    [error] = done.stderr.splitlines()
    assert done.returncode == status
    assert says in error


def test_a_terminal_is_not_waited_for():
    controller, terminal = os.openpty()
    with open(controller), open(terminal):
        done = run_cli("get", "--manifest", "-", stdin=terminal)

    assert done.returncode == 2
    assert "which is a terminal; pipe into it" in done.stderr


@pytest.mark.parametrize("option", ['<(echo "$2")', '- <<<"$2"', '/dev/stdin < <(echo "$2")'])
def test_piped_checksums_serve_both_steps_of_a_repair(server, tmp_path, option):
    server.put("/a.txt", b"a")
    line = f'verify "$1" --repair --to out --checksums {option}'

    done = run_in_shell(line, server.url, f"{sha256(b'a')}  a.txt", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert read_tree(tmp_path / "out") == {"a.txt": b"a"}


def test_a_lock_that_is_named_after_its_file_keeps_its_ref(server, tmp_path):
    paths = [tmp_path / "a.lock.json", tmp_path / "b.lock.json"]
    for path in paths:
        path.write_text(manifest_of(server, "a.txt", source=f"hf://org/model@{'a' * 40}/#ref=v1"))

    manifests = read_manifests(list(map(str, paths)))

    assert [(each.name, each.ref) for each in manifests] == [("a", "v1"), ("b", "v1")]
