import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.hub import Hub
from tests.support.processes import run_cli, start_cli

FILES = {
    "config.json": b"{}",
    "tokenizer.json": b"[]",
    "LICENSE": b"free",
    "model.safetensors": blob(2 * MiB, 1),
    "pytorch_model.bin": blob(1000, 2),
    "onnx/model.onnx": blob(1000, 3),
}


@pytest.fixture
def repo(hub):
    return hub.add("org/model", FILES)


def succeed(*arguments, **options):
    done = run_cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def only(*names):
    return {name: FILES[name] for name in names}


def test_standard_output_has_the_snapshots_path_alone(repo, hub_cache):
    done = succeed("get", "org/model")

    snapshot = hub_cache / "models--org--model" / "snapshots" / repo.sha
    assert done.stdout == f"{snapshot}\n"
    assert read_tree(snapshot) == FILES
    assert done.stderr.splitlines()[-1].startswith("6 files (2.1 MB) ready in ")


def test_a_warm_pinned_run_asks_nothing_and_imports_nothing_heavy(hub, repo):
    first = succeed("get", "org/model", "--revision", repo.sha, "-q")
    hub.reset()

    again = succeed(
        "get", "org/model", "--revision", repo.sha, "-q", env={"PYTHONPROFILEIMPORTTIME": 1}
    )

    assert (first.stderr, again.stdout, hub.requests) == ("", first.stdout, [])
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "httpx2", "huggingface_hub", "anyio"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--include *.json --exclude tok*", ["config.json"]),
        ("--weights onnx --exclude *.json", ["LICENSE", "onnx/model.onnx"]),
        ("config.json LICENSE", ["config.json", "LICENSE"]),
        ("config.json onnx/model.onnx", ["config.json", "onnx/model.onnx"]),
        ("--include *.json *.bin --exclude tok*", ["config.json", "pytorch_model.bin"]),
        ("onnx/", ["onnx/model.onnx"]),
        ("--include *.bin *.onnx", ["pytorch_model.bin", "onnx/model.onnx"]),
    ],
)
def test_files_are_chosen_by_flags_and_by_names(repo, tmp_path, arguments, expected):
    done = succeed("get", "org/model", *arguments.split(), "--to", "out", cwd=tmp_path)

    assert done.stdout == f"{tmp_path / 'out'}\n"
    assert read_tree(tmp_path / "out") == only(*expected)


@pytest.mark.parametrize("name", ["config.json", "onnx/model.onnx"])
def test_one_named_file_prints_its_own_path(repo, name):
    path = Path(succeed("get", "org/model", name).stdout.strip())

    assert path.as_posix().endswith(f"{repo.sha}/{name}")
    assert path.read_bytes() == FILES[name]


@pytest.mark.parametrize("names", [["confg.json"], ["LICENSE", "confg.json"], ["onnx/confg.json"]])
def test_a_misspelt_name_fails_before_anything_is_fetched(hub, repo, names):
    done = run_cli("get", "org/model", *names)

    assert done.returncode == 3
    assert "confg.json" in done.stderr
    assert not hub.file_requests()


@pytest.mark.parametrize("other", ["org/other", "org/whisper-tiny.en", "org/Qwen2.5-7B"])
def test_a_second_repository_is_not_taken_for_a_file(hub, repo, tmp_path, other):
    hub.add(other, {"a.txt": b"a"})

    done = succeed("get", "org/model", other, "--to", tmp_path)

    first, second = map(Path, done.stdout.splitlines())
    assert (first, read_tree(first)) == (tmp_path / "model", FILES)
    assert (second, read_tree(second)) == (tmp_path / other[4:], {"a.txt": b"a"})


def test_an_hf_download_command_line_works(hub, tmp_path):
    hub.add("org/data", FILES, type="dataset", private=True)

    succeed(
        *("download", "org/data", "config.json", "--repo-type", "dataset", "--revision", "main"),
        *("--local-dir", tmp_path, "--token", hub.token, "--max-workers", 2, "--quiet"),
        *("--resume-download", "--local-dir-use-symlinks", "False"),
    )

    assert read_tree(tmp_path) == only("config.json")


@pytest.mark.parametrize("kind", ["url", "folder"])
def test_force_download_trusts_no_validator(kind, server, tmp_path):
    def publish(content):
        if kind == "url":
            return server.put("/a.bin", content, {"ETag": '"same"'})
        (file := tmp_path / "source/a.bin").parent.mkdir(exist_ok=True)
        file.write_bytes(content)
        os.utime(file, (1, 1))
        return file.parent

    succeed("get", publish(b"old"), "--to", f"{tmp_path}/out/")
    succeed("get", publish(b"new"), "--to", f"{tmp_path}/out/", "--force-download")
    assert (tmp_path / "out/a.bin").read_bytes() == b"new"


def test_force_download_replaces_a_damaged_file(repo):
    path = Path(succeed("get", "org/model", "config.json").stdout.strip())
    path.write_bytes(b"[]")

    succeed("get", "org/model", "config.json", "--force-download")

    assert path.read_bytes() == b"{}"


def test_a_url_lands_in_the_current_folder(server, tmp_path):
    url = server.put("/a b.bin", b"content")

    done = succeed("get", url, "--sha256", sha256(b"content").upper(), cwd=tmp_path)

    assert done.stdout == f"{tmp_path / 'a b.bin'}\n"
    assert (tmp_path / "a b.bin").read_bytes() == b"content"


def test_a_checksum_list_names_the_files(server, tmp_path):
    server.put("/v1/a.txt", b"a")
    server.put("/v1/deep/b.txt", b"b")
    sums = f"{sha256(b'a')}  a.txt\r\nMD5 (deep/b.txt) = {hashlib.md5(b'b').hexdigest()}\r\n"
    url = server.put("/v1/SUMS", sums.encode())

    succeed("get", f"{server.url}/v1", "--checksums", url, "--to", tmp_path)

    assert read_tree(tmp_path) == {"a.txt": b"a", "deep/b.txt": b"b"}


def test_a_mirror_stands_in_for_a_source_that_lost_the_file(server, make_server, tmp_path):
    mirror = make_server().put("/a.bin", b"content")

    succeed(
        *("get", f"{server.url}/a.bin", "--mirror", mirror),
        *("--sha256", sha256(b"content"), "--to", tmp_path),
    )

    assert (tmp_path / "a.bin").read_bytes() == b"content"


def test_max_rate_holds_a_download_back(server, tmp_path):
    url = server.put("/a.bin", blob(8 * MiB))

    done = run_cli("get", url, "--to", tmp_path, "--max-rate", "100k", "--timeout", 1)

    assert done.returncode == 7
    assert not (tmp_path / "a.bin").exists()


def test_a_dry_run_lists_and_writes_nothing(hub, repo, tmp_path):
    succeed("get", "org/model", "config.json", "--to", tmp_path)
    before = sorted(tmp_path.rglob("*"))
    hub.reset()

    done = succeed("get", "org/model", "--include", "[cm]*", "--to", tmp_path, "--dry-run")

    assert [line.split() for line in done.stdout.splitlines()] == [
        ["present", "2", "B", "config.json"],
        ["missing", "2.1", "MB", "model.safetensors"],
    ]
    assert "Would fetch 1 file (2.1 MB)" in done.stderr
    assert (sorted(tmp_path.rglob("*")), hub.file_requests()) == (before, [])


def test_a_dry_run_asks_for_the_sizes_that_a_checksum_list_lacks(server, tmp_path):
    server.put("/a.bin", b"a" * 100)
    (tmp_path / "b.bin").write_bytes(b"bb")
    sums = "".join(
        f"{sha256(content)}  {name}.bin\n"
        for name, content in {"a": b"a" * 100, "b": b"bb", "gone": b""}.items()
    )
    url = server.put("/SUMS", sums.encode())

    done = succeed("get", server.url, "--checksums", url, "--to", tmp_path, "--dry-run")

    assert "Would fetch 2 files (at least 100 B)" in done.stderr
    assert "1 file (2 B) there already" in done.stderr


def test_json_gives_events_and_nothing_else(repo, tmp_path):
    done = succeed("get", "org/model", "--to", tmp_path, "--json")

    *progress, result, summary = map(json.loads, done.stdout.splitlines())
    assert summary["event"] == "summary"
    assert result == {"event": "result", "path": str(tmp_path)}
    assert {event["event"] for event in progress} == {"progress"}
    assert (
        progress[-1]["bytes_done"] == progress[-1]["bytes_total"] == sum(map(len, FILES.values()))
    )
    assert done.stderr == ""


@pytest.mark.parametrize("flag", ["-q", "--json"])
def test_warnings_are_shown_even_when_quiet(server, tmp_path, flag):
    files = [{"path": "a.txt", "url": server.put("/a.txt", b"a")}]
    files.append({"path": "extra.txt", "url": f"{server.url}/extra.txt", "optional": True})

    done = succeed(
        "get", "--manifest", "-", "--to", tmp_path, flag, input=json.dumps({"files": files})
    )

    [warning] = [
        line
        for line in (done.stdout + done.stderr).splitlines()
        if "extra.txt" in line and "warning" in line
    ]
    assert warning.startswith("warning: " if flag == "-q" else '{"event": "warning"')


def test_a_script_gets_the_paths_own_bytes(repo, tmp_path):
    folder = tmp_path / "模型\t1"

    done = succeed(
        "get", "org/model", "--to", folder, text=False, env={"PYTHONIOENCODING": "ascii"}
    )

    assert done.stdout == os.fsencode(folder) + b"\n"


def test_a_closed_standard_error_does_not_fail_the_download(repo, tmp_path):
    with start_cli("get", "org/model", "--to", tmp_path) as child:
        child.stderr.close()
        assert child.wait(60) == 0
    assert read_tree(tmp_path) == FILES


def test_max_bytes_counts_only_the_named_files(repo, tmp_path):
    succeed("get", "org/model", "config.json", "LICENSE", "--max-bytes", "1k", "--to", tmp_path)

    assert set(read_tree(tmp_path)) == {"config.json", "LICENSE"}


def test_named_files_are_listed_by_the_variables_mirror(hub, repo, tmp_path):
    with Hub() as mirror:
        mirror.repos = hub.repos
        hub.refuse(503)
        env = {"AIORESILIENT_MIRRORS": mirror.url}
        succeed("get", "org/model", "config.json", "LICENSE", "--to", tmp_path, env=env)

    assert set(read_tree(tmp_path)) == {"config.json", "LICENSE"}


def test_a_file_of_a_named_folder_has_its_own_path_printed(repo, tmp_path):
    done = run_cli("get", "hf://org/model/onnx", "onnx/model.onnx", "--to", tmp_path)

    assert done.stdout == f"{tmp_path}/onnx/model.onnx\n"


@pytest.mark.parametrize("option", [("--exclude=*.bin",), ("--weights", "safetensors")])
def test_a_named_file_that_another_option_leaves_out_is_warned_of(option, repo):
    done = run_cli("get", "org/model", "model.safetensors", "pytorch_model.bin", *option)

    assert (done.returncode, "'pytorch_model.bin' of org/model is named" in done.stderr) == (
        0,
        True,
    )


def test_a_forced_dry_run_fails_where_the_real_one_would(repo, tmp_path):
    (tmp_path / "config.json").write_bytes(b"mine")

    arguments = ("get", "--manifest", "-", "--force-download", "--dry-run")
    done = run_cli(*arguments, input=run_cli("lock", "org/model").stdout, cwd=tmp_path)

    assert (done.returncode, "your own 'config.json'" in done.stderr) == (2, True)
