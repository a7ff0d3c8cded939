import json
import subprocess
import sys

import pytest

from tests.support.data import blob, read_tree
from tests.support.environment import dead_url
from tests.support.locks import lock_of
from tests.support.models import write_tree
from tests.support.processes import run_cli

FILES = {"config.json": b"{}", "模型.safetensors": blob(100_000)}


def test_a_lock_file_gives_the_same_bytes_after_the_branch_has_moved(hub, tmp_path):
    repo = hub.add("org/model", {**FILES, "notes.md": b"#"}, private=True)
    token = {"HF_TOKEN": hub.token}
    locked = run_cli("lock", "org/model", "--exclude", "*.md", env=token)
    assert (locked.returncode, hub.file_requests()) == (0, [])
    assert repo.sha in locked.stdout
    assert hub.token not in locked.stdout
    (tmp_path / "lock.json").write_text(locked.stdout, encoding="utf-8-sig", newline="\r\n")
    repo.commit({"config.json": b"[]", "模型.safetensors": None})
    hub.reset()

    done = run_cli("get", "--manifest", "lock.json", "--to", "out", cwd=tmp_path, env=token)

    assert done.returncode == 0, done.stderr
    assert read_tree(tmp_path / "out") == FILES
    assert not hub.matching("/api/models")


def test_a_lock_without_digests_says_so_and_drops_the_signature(server):
    url = server.put("/a.bin", b"a")

    done = run_cli("lock", f"{url}?X-Amz-Signature=secret", "--json")

    assert [file["path"] for file in json.loads(done.stdout)["files"]] == ["a.bin"]
    assert "no digest is known for 1 file" in done.stderr
    assert "secret" not in done.stdout + done.stderr


@pytest.mark.parametrize("second", [["b.lock"], ["--check", "b.lock"]])
def test_no_lock_file_is_left_unchecked(second, hub, tmp_path):
    hub.add("org/model", FILES)
    for name in "ab":
        (tmp_path / f"{name}.lock").write_text(lock_of("org/model").to_json())

    done = run_cli("lock", "--check", "a.lock", *second, cwd=tmp_path)

    assert (done.returncode, "once for each" in done.stderr) == (2, True)


def test_verify_says_where_it_found_none_of_a_lock(hub, tmp_path):
    hub.add("org/model", FILES)
    (tmp_path / "m.lock").write_text(lock_of("org/model").to_json())

    done = run_cli("verify", "--manifest", "m.lock", cwd=tmp_path)

    assert done.returncode == 5
    assert f"none is in {tmp_path}, so give --to or --to-cache" in done.stderr


def test_a_web_folders_page_does_not_pass_for_its_files(server):
    done = run_cli("lock", server.put("/model/", b"<a href=w.bin>"), "--hash")

    assert "this pins its page" in done.stderr


def test_a_folder_may_hold_its_own_lock(tmp_path):
    write_tree(tmp_path, {"w.bin": b"w", "empty": b""})
    with (tmp_path / "own.lock").open("w") as file:
        command = [sys.executable, "-m", "aioresilient", "lock", ".", "--hash"]
        subprocess.run(command, stdout=file, cwd=tmp_path, check=True)

    files = json.loads((tmp_path / "own.lock").read_text())["files"]
    assert sorted(file["path"] for file in files) == ["empty", "w.bin"]
    assert run_cli("lock", "--check", "own.lock", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("command", [["lock"], ["get", "--dry-run"]])
def test_no_connection_is_opened_ahead_where_no_file_is_fetched(command, hub):
    hub.add("org/model", FILES)

    assert run_cli(*command, "org/model").returncode == 0

    assert hub.connections == len({request.connection for request in hub.requests})


@pytest.mark.parametrize(
    "choice",
    [
        ["--include", "config.json"],
        ["--exclude", "*.bin"],
        ["--weights", "safetensors"],
        ["hf://org/model/config.json"],
    ],
)
def test_a_file_that_the_check_leaves_out_is_not_called_removed(choice, hub, tmp_path):
    files = {"config.json": b"{}", "model.safetensors": b"s", "pytorch_model.bin": b"p"}
    hub.add("org/model", files)
    (tmp_path / "m.lock").write_text(lock_of("org/model").to_json())

    done = run_cli("lock", "--check", "m.lock", *choice, cwd=tmp_path)

    assert (done.returncode, done.stdout) == (0, "")


def test_a_chosen_file_that_a_folder_has_lost_is_called_removed(tmp_path):
    write_tree(tmp_path / "m", {"a.json": b"a", "b.json": b"b", "c.txt": b"c"})
    (tmp_path / "m.lock").write_text(run_cli("lock", "./m", "--hash", cwd=tmp_path).stdout)
    (tmp_path / "m/b.json").unlink()

    done = run_cli("lock", "--check", "m.lock", "--include", "*.json", cwd=tmp_path)

    assert (done.returncode, done.stdout.split()) == (5, ["removed", "b.json"])


def test_a_lock_is_not_checked_against_a_hub_that_nobody_named(hub, tmp_path):
    hub.add("org/model", FILES)
    (tmp_path / "m.lock").write_text(lock_of("org/model").to_json())
    unset = {"HF_ENDPOINT": None, "HTTPS_PROXY": dead_url()}

    done = run_cli("lock", "--check", "m.lock", "--timeout", "5", cwd=tmp_path, env=unset)

    assert done.returncode == 2
    assert f"made at {hub.url}; set HF_ENDPOINT" in done.stderr


def test_a_dropped_query_is_a_warning_like_any_other(server):
    done = run_cli("lock", server.put("/a.bin", b"a") + "?key=part-1")

    assert "warning: The query of" in done.stderr
