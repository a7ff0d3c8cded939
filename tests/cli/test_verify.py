import json
import os
from pathlib import Path

import pytest

from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.processes import run_cli

FILES = {"config.json": b"{}", "a.safetensors": blob(MiB, 1), "b.safetensors": blob(MiB, 2)}


@pytest.fixture(params=["cache", "folder"])
def copy(request, hub, tmp_path):
    """The arguments that name a downloaded model, and its folder."""
    hub.add("org/model", FILES)
    arguments = ["org/model", *(["--to", tmp_path] if request.param == "folder" else [])]
    done = run_cli("get", *arguments)
    assert done.returncode == 0, done.stderr
    hub.reset()
    return arguments, Path(done.stdout.strip())


def damage(folder):
    """One file rots, with its size and time unchanged, and one goes."""
    before = (folder / "a.safetensors").stat()
    with open(folder / "a.safetensors", "r+b") as file:
        file.write(b"rot")
    os.utime(folder / "a.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "config.json").resolve().unlink()


def test_a_sound_copy_passes(hub, copy):
    done = run_cli("verify", *copy[0])

    assert (done.returncode, done.stdout) == (0, "")
    assert done.stderr.endswith("Verified 3 files (2.1 MB).\n")
    assert not hub.file_requests()


def test_each_bad_file_is_named_and_left_alone(hub, copy):
    arguments, folder = copy
    damage(folder)
    damaged = read_tree(folder)

    done = run_cli("verify", *arguments)

    assert done.returncode == 5
    named = [(line.split()[0], line.split()[-1]) for line in done.stdout.splitlines()]
    assert named == [("wrong", "a.safetensors"), ("missing", "config.json")]
    assert "2 of 3 files failed the check; add --repair" in done.stderr
    assert (read_tree(folder), hub.file_requests()) == (damaged, [])


def test_repair_fetches_the_bad_files_alone(hub, copy):
    arguments, folder = copy
    damage(folder)

    done = run_cli("verify", *arguments, "--repair", "--json")

    assert done.returncode == 0, done.stderr
    assert read_tree(folder) == FILES
    assert not hub.file_requests("b.safetensors")
    summary = json.loads(done.stdout.splitlines()[-1])
    assert (summary["files_verified"], summary["files_repaired"]) == (1, 2)


def test_a_copy_made_by_other_means_is_checked_by_gets_flags(hub, tmp_path):
    hub.add("org/model", FILES)
    (tmp_path / "config.json").write_bytes(b"{}")

    done = run_cli("verify", "org/model", "--to", tmp_path, "--exclude", "*.safetensors")

    assert done.returncode == 0, done.stderr
    assert os.listdir(tmp_path) == ["config.json"]


@pytest.mark.parametrize("source", ["manifest", "url", "mirror"])
def test_a_file_without_a_digest_is_right_while_its_place_has_that_version(
    server, tmp_path, source
):
    url = server.put("/a.bin", b"old")
    manifest = json.dumps({"base": server.url, "files": ["a.bin"]})
    arguments = {
        "manifest": ["--manifest", "-"],
        "url": [url, "--mirror", f"{server.url}/gone/a.bin"],
        "mirror": [f"{server.url}/gone/a.bin", "--mirror", url],
    }[source]

    def run(command):
        return run_cli(command, *arguments, "--to", tmp_path, input=manifest)

    assert (run("get").returncode, run("verify").returncode) == (0, 0)
    server.put("/a.bin", b"new")
    done = run("verify")
    assert done.returncode == 5
    assert "1 with no digest" in done.stderr


def test_a_wrong_optional_file_that_its_source_has_lost_is_not_called_repaired(server, tmp_path):
    entry = {"path": "a", "url": f"{server.url}/a", "sha256": sha256(b"right"), "optional": True}
    (tmp_path / "a").write_bytes(b"wrong")

    arguments = ("verify", "--manifest", "-", "--to", tmp_path, "--repair")
    done = run_cli(*arguments, input=json.dumps({"files": [entry]}))

    assert (done.returncode, "'a' could not be repaired" in done.stderr) == (5, True)
