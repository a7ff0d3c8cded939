"""No file of the user's is replaced in silence, and success means that the files are there."""

import asyncio
import json
import shutil
import subprocess

import pytest

from aioresilient import Client, Manifest, start_prefetch, sync
from aioresilient._cli.app import run_command
from aioresilient.errors import DiskError, ManifestError, NotFoundError, TransferError
from tests.support.data import KiB, blob, read_tree, sha256
from tests.support.models import held, write_tree
from tests.support.waiting import wait_until

WEIGHTS = "model.safetensors"
FILES = {"README.md": b"the model's", "config.json": b"{}", WEIGHTS: blob(300 * KiB)}
MINE = {"README.md": b"my own text"}
"""Of the same size as the model's."""


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


one_named_file = pytest.mark.parametrize("get", ["url", "url with digest"], indirect=True)


@pytest.fixture(params=["lock", "unnamed manifest", "folder"])
def get(request, hub, server, tmp_path):
    """Fetch a source that has these files."""

    def get(files, to=None):
        urls = {path: server.put(f"/{path}", content) for path, content in files.items()}
        if request.param.startswith("url"):
            digest = sha256(files["README.md"]) if "digest" in request.param else None
            return sync.fetch(urls["README.md"], to, sha256=digest)
        if request.param == "folder":
            return sync.prefetch(write_tree(tmp_path / "source", files), to)
        if request.param == "lock":
            hub.add("org/model", files)
            with Client() as client:
                return sync.prefetch(asyncio.run(client.resolve("org/model")), to)
        listed = [{"path": p, "url": urls[p], "sha256": sha256(files[p])} for p in files]
        return sync.prefetch(Manifest.from_json(json.dumps({"files": listed})), to)

    return get


def test_without_a_destination_the_users_file_is_not_replaced(get, here):
    write_tree(here, {"README.md": b"mine"})
    with pytest.raises(ManifestError, match=r"'README\.md'.*--to \."):
        get(FILES)
    assert [path.name for path in here.iterdir()] == ["README.md"]
    assert read_tree(here) == {"README.md": b"mine"}
    get(FILES, ".")
    assert (here / "README.md").read_bytes() == FILES["README.md"]


def test_our_own_is_updated_until_the_user_edits_it(get, here):
    get(FILES)
    get(FILES | {"README.md": b"a newer one"})
    assert (here / "README.md").read_bytes() == b"a newer one"
    write_tree(here, MINE)
    with pytest.raises(ManifestError):
        get(FILES)
    assert read_tree(here).items() >= MINE.items()


def test_a_dangling_link_is_the_users_too(get, here):
    (here / "README.md").symlink_to("elsewhere")
    with pytest.raises(ManifestError):
        get(FILES)


def test_a_file_with_the_same_bytes_is_no_obstacle(get, here):
    write_tree(here, FILES)
    get(FILES)
    assert read_tree(here) == FILES


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_appears_during_the_call_is_not_replaced(server, here, name):
    listed = [{"path": name, "url": server.put(f"/{name}", FILES[name])}]
    server.bend(lambda request, reply: write_tree(here, {name: b"mine"}), times=1)
    with pytest.raises(ManifestError, match="your own"):
        sync.prefetch(Manifest.from_json(json.dumps({"files": listed})))
    assert read_tree(here) == {name: b"mine"}


@one_named_file
def test_a_file_that_the_call_names_is_replaced_and_the_users_is_kept(get, here, caplog):
    for text in (b"first", b"second"):
        write_tree(here, {"README.md": text})
        get(FILES)
    get(FILES | {"README.md": b"newer"})
    kept = {"README.md.~1~": b"first", "README.md.~2~": b"second"}
    assert read_tree(here) == {"README.md": b"newer", **kept}
    assert [message.rpartition("/")[2] for message in caplog.messages] == list(kept)


@one_named_file
def test_no_copy_is_kept_of_the_same_bytes_or_with_a_destination(get, here, caplog):
    write_tree(here, {"README.md": FILES["README.md"]})
    get(FILES)
    write_tree(here, MINE)
    get(FILES, ".")
    assert read_tree(here) == {"README.md": FILES["README.md"]}
    assert not caplog.messages


@pytest.mark.parametrize("to", ["new/", "new/.", "new/deeper/.."])
def test_a_path_that_can_only_be_a_folder_names_no_file(server, here, to):
    assert sync.fetch(server.put("/a", b"a"), to) == here / "new/a"


def test_a_link_like_that_of_standard_output_is_not_replaced(server, here):
    with open(here / "redirected", "wb") as file:
        (here / "stdout").symlink_to(f"/dev/fd/{file.fileno()}")
        with pytest.raises(DiskError, match="not a regular file"):
            sync.fetch(server.put("/a", b"new"), "stdout")
    assert (here / "stdout").is_symlink()


@pytest.mark.parametrize("to", ["new/", "new/deeper/", "new/file.bin", "empty/", "empty/new/"])
def test_a_failed_call_leaves_no_folder_of_its_own(server, here, to):
    (here / "empty").mkdir()
    url = f"{server.url}/absent.bin"
    for source in (url, Manifest.from_json(json.dumps({"files": [{"path": "a", "url": url}]}))):
        with pytest.raises(NotFoundError):
            sync.prefetch(source, to)
        assert list(here.rglob("*")) == [here / "empty"]


@pytest.mark.parametrize(
    "line", ["get", "get --dry-run", "get --force-download", "verify --repair"]
)
def test_the_command_exits_with_2(hub, here, tmp_path, capfd, line):
    hub.add("org/model", FILES)
    run_command(["lock", "org/model"])
    (tmp_path / "lock").write_text(capfd.readouterr().out)
    write_tree(here, MINE)
    assert run_command([*line.split(), "--manifest", "../lock"]) == 2
    assert "--to ." in capfd.readouterr().err
    assert read_tree(here) == MINE


def test_with_a_destination_it_is_replaced_with_a_warning(hub, here, caplog):
    repo = hub.add("org/model", FILES)
    sync.prefetch("org/model", write_tree(here, MINE))
    [warning] = caplog.messages
    assert "replaces 'README.md'" in warning
    repo.commit({"README.md": b"a newer one"})
    sync.prefetch("org/model", here)
    assert caplog.messages == [warning]


REMOVALS = {
    "everything": lambda base: shutil.rmtree(base),
    "one file": lambda base: next(base.rglob("config.json")).unlink(),
    "cut short": lambda base: next(base.rglob("config.json")).write_bytes(b""),
}


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("where", ["cache", "new folder", "existing folder"])
def test_files_that_go_during_the_call_are_fetched_again(hub, here, where, removal):
    hub.add("org/model", FILES)
    to = {"new folder": here / "new", "existing folder": here}.get(where)
    with held(hub.cdn):
        job = start_prefetch("org/model", to, cache_dir=here)
        wait_until(lambda: job.progress.files_done == 2 and hub.cdn.active)
        REMOVALS[removal](here)
    assert read_tree(job.result()) == FILES
    assert to or list(here.glob("*/trees/*.json"))


def test_so_is_one_that_changes_and_keeps_its_size(hub, here):
    hub.add("org/model", FILES)
    with held(hub.cdn):
        job = start_prefetch("org/model", here)
        wait_until(lambda: job.progress.files_done == 2)
        write_tree(here, {"other": b"[]"})
        (here / "other").rename(here / "config.json")
    assert read_tree(job.result()) == FILES


def test_so_are_those_of_a_source_that_had_finished_before_the_others(hub, here):
    hub.add("org/model", FILES)
    hub.add("org/small", {"a.txt": b"a"})
    with held(hub.cdn):
        job = start_prefetch(["org/small", "org/model"], here)
        wait_until(lambda: list(here.glob("small/.aioresilient/*/refs/main")))
        shutil.rmtree(here / "small")
    assert list(map(read_tree, job.result())) == [{"a.txt": b"a"}, FILES]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("to", [".", "new"])
def test_git_does_not_see_the_state_folder(hub, here, to):
    hub.add("org/model", FILES)
    subprocess.run(["git", "init", "-q"], check=True)
    sync.prefetch("org/model", to)
    untracked = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True)
    assert sorted(line.removeprefix("new/") for line in untracked.split()) == sorted(FILES)


def test_two_sources_whose_folders_are_one_do_not_both_succeed(tmp_path):
    write_tree(tmp_path, {"a/weights": b"a", "b/weights": b"b", "out/a/notes": b""})
    (tmp_path / "out/b").symlink_to("a")

    with pytest.raises(TransferError):
        sync.prefetch([tmp_path / "a", tmp_path / "b"], tmp_path / "out")


def test_the_parent_of_a_link_is_that_of_its_target(tmp_path):
    write_tree(tmp_path, {"releases/7/app": b"", "releases/new": b"new", "new": b"other"})
    write_tree(tmp_path, {"model": b"mine"})
    (tmp_path / "current").symlink_to("releases/7")

    path = sync.fetch(tmp_path / "current/../new", tmp_path / "current/../model")

    assert (path, path.read_bytes()) == (tmp_path / "releases/model", b"new")
    assert (tmp_path / "model").read_bytes() == b"mine"


def test_a_source_that_holds_the_destination_does_not_take_in_the_other_sources(tmp_path):
    write_tree(tmp_path, {"a/one": b"1", "b/two": b"2"})

    for _ in range(2):
        sync.prefetch([tmp_path / "a", tmp_path / "b"], tmp_path / "a/out")

    assert read_tree(tmp_path / "a/out/a") == {"one": b"1"}
